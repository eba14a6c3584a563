"""The limits that a user can set on a job, and amounts as people type them."""

import re
import unicodedata
from dataclasses import dataclass

from sdkiln_backends.protocol.findings import KilnError, failure
from sdkiln_backends.protocol.units import MIB, bytes_text, duration_text

DEFAULT_STALL_SECONDS = 120.0
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1, 30 * 86_400
_SMALLEST_MEMORY, _LARGEST_AMOUNT = 16 * MIB, 1 << 60
_NUMBER = r"(\d{1,18}(?:[.,]\d{1,2}(?!\d)|\.\d{1,9})?|\.\d{1,9})"  # "1,500" could mean two things, so it is neither
_TIME_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


@dataclass(frozen=True)
class Limits:
    stall_seconds: float = DEFAULT_STALL_SECONDS
    give_up_seconds: float | None = None
    memory_bytes: int | None = None


def parse_limits(stall: str | None, give_up: str | None, memory: str | None, base: Limits | None = None) -> Limits:
    """Parses limits as the user typed them. One that is left empty keeps its value in `base`."""
    base = base or Limits()
    return Limits(
        parse_duration(stall) if stall else base.stall_seconds,
        parse_duration(give_up) if give_up else base.give_up_seconds,
        parse_bytes(memory, _SMALLEST_MEMORY) if memory else base.memory_bytes,
    )


def parse_duration(text: str) -> float:
    """Parses a duration such as "90", "2 min" or "1h30m" into seconds."""
    piece = rf"{_NUMBER}\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)"
    plain = _plain(text)
    if re.fullmatch(_NUMBER, plain):
        plain += "s"
    if not re.fullmatch(rf"(?:{piece}\s*)+", plain):
        raise _refusal(f"{text!r:.60} is not a length of time", "Write it as 90, 90s, 2m or 1h30m.")
    seconds = sum(_number(amount) * _TIME_UNITS[unit[0]] for amount, unit in re.findall(piece, plain))
    if not _SHORTEST_SECONDS <= seconds <= _LONGEST_SECONDS:
        raise _refusal(f"{duration_text(seconds)} cannot be a limit", "Give a time from 1 second to 30 days.")
    return seconds


def parse_bytes(text: str, smallest: int = 0) -> int:
    """Parses an amount such as "12G", "12 GB" or "500MiB". Every unit is a power of 1024, as memory is sold."""
    found = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])i?)?(?:b|bytes)?", _plain(text))
    if not found:
        raise _refusal(f"{text!r:.60} is not an amount", "Write it as 12G, 12GB or 500MB.")
    count = round(_number(found[1]) * (1 << 10 * " kmgt".index(found[2] or " ")))
    if not (smallest <= count <= _LARGEST_AMOUNT) or 0 < count < MIB:
        raise _refusal(f"{bytes_text(count)} cannot be a limit", "Give it with a unit, as in 12G or 500MB.")
    return count


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def _refusal(title: str, fix: str) -> KilnError:
    return failure("argument-invalid", "configuration", title, fix=fix)
