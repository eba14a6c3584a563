"""What a worker reports while it serves a request, as lines of JSON."""

import json
import threading
import time
from collections.abc import Callable
from typing import Any, BinaryIO

from .findings import Finding
from .records import to_json

Progress = Callable[[float, str], None]
_SECONDS_BETWEEN_PROGRESS = 0.1


def share(progress: Progress, start: float, end: float) -> Progress:
    """Wraps `progress` so that a sub-task's 0 to 1 is reported as `start` to `end`."""
    return lambda fraction, label: progress(start + (end - start) * fraction, label)


class Reporter:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._lock = threading.Lock()  # TensorRT calls back from several threads
        self._last_time, self._last_fraction, self._last_label = 0.0, 0.0, ""

    def progress(self, fraction: float, label: str) -> None:
        """Reports progress. Call it after real work, never from a timer: the watchdog tells slow from stuck by it."""
        now = time.monotonic()
        is_news = label != self._last_label or fraction - self._last_fraction >= 0.01
        if is_news or now - self._last_time >= _SECONDS_BETWEEN_PROGRESS:
            self._last_time, self._last_fraction, self._last_label = now, fraction, label
            self.send("progress", fraction=round(fraction, 4), label=label)

    def finding(self, finding: Finding) -> None:
        self.send("finding", finding=finding)

    def send(self, kind: str, **fields: Any) -> None:
        line = json.dumps({"type": kind, **to_json(fields)}) + "\n"
        with self._lock:
            self._stream.write(f"\n{line}".encode())  # on a line of its own, whatever a start-up script has printed
            self._stream.flush()
