"""A process's raw output, kept in numbered files so that the middle of an endless one can be dropped."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from sdkiln_backends.protocol.units import MIB
from sdkiln_backends.protocol.worker import END_OF_OUTPUT

SEGMENT_BYTES = 16 * MIB
_TAIL_BYTES = 4096
_SMALLEST_PIPE, _GATHERING_SECONDS = 4096, 0.1


def _segment(log: Path, number: int) -> Path:
    return log if number == 1 else log.with_suffix(f".{number}.log")


def _segment_numbers(log: Path) -> list[int]:
    middles = (path.stem.removeprefix(f"{log.stem}.") for path in log.parent.glob(f"{log.stem}.*.log"))
    return [1, *sorted(int(middle) for middle in middles if middle.isdigit())]


def segments_of(log: Path) -> list[Path]:
    return [_segment(log, number) for number in _segment_numbers(log)]


def _drop_middle(log: Path, newest: int) -> None:
    """Deletes the log's middle files, keeping the first one and the one before `newest`."""
    for number in _segment_numbers(log):
        if 1 < number < newest - 1:
            with contextlib.suppress(OSError):
                _segment(log, number).unlink()


class OutputPump:
    """Drains a pipe into a log. While `is_being_read`, dropping old files is left to that reader."""

    def __init__(self, pipe: IO[bytes], log: Path, is_being_read: Callable[[], bool]) -> None:
        self.complete = threading.Event()  # a worker has marked the end of this log
        self.log, self._is_being_read = log, is_being_read
        self.count, self.tail = 0, b""
        self._thread = threading.Thread(target=self._drain, args=[pipe], daemon=True)
        self._thread.start()

    def switch_to(self, log: Path) -> None:
        self.log, self.count, self.tail = log, 0, b""
        self.complete.clear()

    def finish(self) -> None:
        self._thread.join(10)  # the pipe has closed, unless a process that cannot be killed still holds it

    def _drain(self, pipe: IO[bytes]) -> None:
        log, number, size, capacity = self.log, 1, 0, _SMALLEST_PIPE
        with pipe:
            while data := os.read(pipe.fileno(), MIB):
                data, is_complete = data.replace(END_OF_OUTPUT, b""), END_OF_OUTPUT in data
                if log != self.log:
                    log, number, size = self.log, 1, 0
                self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
                self.count += len(data)
                with contextlib.suppress(OSError):  # on a full disk the process must still not block on its pipe
                    if size >= SEGMENT_BYTES:
                        number, size = number + 1, 0
                        if not self._is_being_read():
                            _drop_middle(log, number)
                    if data:
                        with _segment(log, number).open("ab") as file:
                            size += file.write(data)
                capacity = max(capacity, len(data))
                if is_complete:
                    self.complete.set()
                elif len(data) < capacity / 2:  # waking for every line would cost a tenth of a core
                    time.sleep(_GATHERING_SECONDS)


class OutputReader:
    def __init__(self, log: Path, from_start: bool = True) -> None:
        self._log, self._number, self._offset = log, 1, 0
        if not from_start and log.exists():
            self._number = _segment_numbers(log)[-1]
            self._offset = max(0, _segment(log, self._number).stat().st_size - _TAIL_BYTES)

    def new_output(self) -> Iterator[bytes]:
        """Yields the output since the last call, and deletes the middle files that it has finished reading."""
        while True:
            # Listed before reading: once a later file exists, this one is complete.
            later = [number for number in _segment_numbers(self._log) if number > self._number]
            with contextlib.suppress(FileNotFoundError), _segment(self._log, self._number).open("rb") as file:
                file.seek(self._offset)
                while data := file.read(MIB):
                    self._offset += len(data)
                    yield data
            if not later:
                return
            self._number, self._offset = later[0], 0
            _drop_middle(self._log, self._number)
