"""Puts a job step's logs through the rules."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from sdkiln.support.diagnosis.explain import Explanation, explain_log, explain_text
from sdkiln_backends.protocol.units import MIB


def explain_step(log: Path, last_output: str) -> Explanation:
    """Explains a step by the best of its stdout, stderr and compiler log. A full disk leaves only `last_output`."""
    name = re.compile(rf"{re.escape(log.stem)}(-stderr|-log-[\w-]+|)(?:\.(\d+))?\.(?:log|txt)")
    streams: dict[str, dict[int, Path]] = {}
    for path in log.parent.glob("*"):
        if found := name.fullmatch(path.name):
            streams.setdefault(found[1], {})[int(found[2] or 1)] = path
    read = [explain_log(_chunks(map(parts.__getitem__, sorted(parts)))) for _, parts in sorted(streams.items())]
    return min([*read, explain_text(last_output)], key=lambda explanation: explanation.weight)


def _chunks(parts: Iterable[Path]) -> Iterator[bytes]:
    for part in parts:
        with part.open("rb") as file:
            while chunk := file.read(MIB):
                yield chunk
