"""Files of JSON lines that one process appends to while others read."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sdkiln_backends.protocol.records import Json, to_json

JOURNAL_VERSION = 1


class Journal:
    """Write only while holding the job's lock."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, kind: str, **fields: Any) -> None:
        event = {"type": kind, "time": round(time.time(), 2), **to_json(fields)}
        line = json.dumps(event, separators=(",", ":")).encode() + b"\n"
        with self._path.open("a+b") as file:
            if file.tell():  # a kill or a full disk can leave half a line, which must not swallow this one
                file.seek(-1, 2)
                line = line if file.read(1) == b"\n" else b"\n" + line
            file.write(line)


class EventReader:
    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0

    def new_events(self) -> Iterator[Json]:
        """Those written since the last call. An unfinished line waits, and a damaged one is skipped."""
        try:
            if self._path.stat().st_size <= self._offset:
                return
            file = self._path.open("rb")
        except FileNotFoundError:
            return
        with file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                try:
                    event = json.loads(line)
                except (ValueError, RecursionError):
                    continue
                if isinstance(event, dict) and "type" in event:
                    yield event
