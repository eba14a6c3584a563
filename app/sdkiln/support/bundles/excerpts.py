"""The parts of logs and journals that go into a bundle."""

import re
from collections.abc import Sequence
from pathlib import Path

from sdkiln.jobs.journal import EventReader
from sdkiln.support.diagnosis.logtext import without_decoration
from sdkiln_backends.protocol.records import Json
from sdkiln_backends.protocol.units import bytes_text

_LONGEST_LINE = 4000
_MOST_OF_A_KIND = {"sample": 2400, "progress": 600}
_LATEST_KEPT = 200
_CUT_LABEL = 100
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffd]")


def head_and_tail(parts: Sequence[Path], room: int) -> str:
    """Fits a log, given as its files in order, into `room`. It cuts between lines: half a secret escapes masking."""
    size = sum(part.stat().st_size for part in parts)
    if size <= room:
        return _readable(b"".join(_read(part, 0, room) for part in parts))
    head, tail = _read(parts[0], 0, room // 4), b""
    for part in reversed(parts):
        if (wanted := room - room // 4 - len(tail)) > 0:
            tail = _read(part, max(0, part.stat().st_size - wanted), wanted) + tail
    head = head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
    tail = b"".join(re.split(rb"[\r\n]", tail, maxsplit=1)[1:])
    gap = f"[{bytes_text(size - len(head) - len(tail))} of this log are left out here]"
    return f"{_readable(head).rstrip()}\n{gap}\n{_readable(tail)}"


def thinned_events(journal: Path) -> list[Json]:
    """Samples and progress are thinned evenly, but the latest stay, and so does the peak of memory."""
    events = list(EventReader(journal).new_events())
    dropped: set[int] = set()
    for kind, most in _MOST_OF_A_KIND.items():
        places = [place for place, event in enumerate(events) if event["type"] == kind][:-_LATEST_KEPT]
        kept = places[:: len(places) // most + 1] + sorted(places, key=lambda place: _memory(events[place]))[-1:]
        dropped |= set(places) - set(kept)
    return [_without_cut_label(event) for place, event in enumerate(events) if place not in dropped]


def _memory(event: Json) -> int:
    return int(event.get("sample", {}).get("memory", 0))


def _without_cut_label(event: Json) -> Json:
    """Drops a truncated label, which may have lost the words that mark it as private."""
    return {**event, "label": ""} if len(event.get("label", "")) >= _CUT_LABEL else event


def _read(path: Path, start: int, count: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(count)


def _readable(data: bytes) -> str:
    return "\n".join(map(_line, without_decoration(data).split(b"\n")))


def _line(raw: bytes) -> str:
    """Renders one line as a terminal would show it, leaving out binary data and overlong text."""
    drawn = raw.rstrip(b"\r ").rpartition(b"\r")[2]
    text = drawn[: 4 * _LONGEST_LINE].decode(errors="replace")
    if len(_UNPRINTABLE.findall(text[:400])) > max(4, len(text[:400]) / 5):
        return "[a line that is not text is left out]"
    if len(text) > _LONGEST_LINE:
        text = f"{text[:_LONGEST_LINE].rpartition(' ')[0]} [the rest of this line is left out]"
    return _UNPRINTABLE.sub("?", text)
