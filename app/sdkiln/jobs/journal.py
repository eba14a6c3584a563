"""Files of JSON lines that one process appends to while others read."""

import contextlib
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sdkiln_backends.protocol.records import Json, to_json

JOURNAL_VERSION = 1
_LONGEST_LAST_LINE = 256 * 1024


class Journal:
    """Appends events to a job's journal. Write only while holding the job's lock."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, kind: str, **fields: Any) -> None:
        event = {"type": kind, "time": round(time.time(), 2), **to_json(fields)}
        # Half a surrogate pair, from a file name that is not text, comes out as its JSON escape.
        line = json.dumps(event, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")
        self._append(line + b"\n")

    def _append(self, line: bytes) -> None:
        with self._path.open("a+b") as file:
            if file.tell():  # a kill or a full disk can leave half a line, which must not swallow this one
                file.seek(-1, 2)
                line = line if file.read(1) == b"\n" else b"\n" + line
            file.write(line)


class BackgroundJournal(Journal):
    """A journal that never blocks or raises: a build can swamp the disk for seconds while the guards must run."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._writer = ThreadPoolExecutor(1)

    def close(self) -> None:
        self._writer.shutdown()

    def _append(self, line: bytes) -> None:
        self._writer.submit(super()._append, line)


class EventReader:
    def __init__(self, path: Path, offset: int = 0) -> None:
        self._path, self.offset = path, offset

    def new_events(self) -> Iterator[Json]:
        """Yields the events written since the last call. An unfinished line waits, and a damaged one is skipped."""
        with contextlib.suppress(FileNotFoundError):
            if self._path.stat().st_size <= self.offset:
                return
            with self._path.open("rb") as file:
                file.seek(self.offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        return
                    self.offset += len(line)
                    if event := parse_event(line):
                        yield event


def last_event(path: Path) -> Json:
    """The journal's last event, or {} if there is none or the last line is damaged."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LONGEST_LAST_LINE))
        return parse_event(file.read().rstrip(b"\n").rpartition(b"\n")[2])
    return {}


def parse_event(line: bytes) -> Json:
    with contextlib.suppress(ValueError, RecursionError):
        event = json.loads(line)
        if isinstance(event, dict) and "type" in event:
            return event
    return {}
