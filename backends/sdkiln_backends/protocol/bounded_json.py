"""Parses JSON from other people's files. Parsed, it can take 30 times its size, so it is measured first."""

import itertools
import json
import re
from typing import Any

from .records import RecordError, parse_json
from .units import MIB

MOST_VALUES, DEEPEST = 500_000, 32
CONFIG_BYTES = 4 * MIB


class OverLimitError(RecordError):
    """A file that may be sound, but is beyond what SD Kiln reads. The text names the limit."""


def require_at_most(size: int, largest: int, what: str) -> None:
    if size > largest:
        raise OverLimitError(f"{what} is over the limit of {largest // MIB} MiB")


def parse_bounded(data: bytes, largest: int = CONFIG_BYTES, what: str = "it") -> Any:
    """Like `parse_json`, but raises OverLimitError. Give it one byte more than `largest` if the file has that many."""
    require_at_most(len(data), largest, what)
    unescaped = data.decode(json.detect_encoding(data), "replace").replace("\\\\", "").replace('\\"', "")
    outside_strings = "".join(unescaped.split('"', 4 * MOST_VALUES)[::2])
    if sum(map(outside_strings.count, ',[{"')) > MOST_VALUES:
        raise OverLimitError(f"{what} is over the limit of {MOST_VALUES:,} values")
    brackets = re.finditer(r"[\[\]{}]", outside_strings)
    for depth in itertools.accumulate(1 if bracket[0] in "[{" else -1 for bracket in brackets):
        if depth > DEEPEST:
            raise OverLimitError(f"{what} is nested over the limit of {DEEPEST} levels")
        if depth < 0:  # not JSON, which the parser says better
            break
    return parse_json(data)
