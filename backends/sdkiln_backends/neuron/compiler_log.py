"""Follows what neuronx-cc writes: for progress, to keep it with the job, and to tell why it failed."""

import contextlib
import math
import os
import re
import shutil
import threading
import time
from pathlib import Path

from ..protocol.events import Progress
from ..protocol.findings import DISK_ADVICE, KilnError, failure
from ..protocol.steps import STEP_LOG_VARIABLE

_LOG_NAME, _COMMAND_NAME = "log-neuron-cc.txt", "command.txt"
_PASS = re.compile(r"\b(?:Running|Starting job|Executing) (?:job\.|pass )?([\w.]{3,40})")
_ERROR_CODE = re.compile(r"\[(?:NCC_)?[A-Z]{1,5}\d{3}\].*")
_KILLED = re.compile(r"\[F137\]|exited with code -9\b|failed with (?:-9|137)\b|std::bad_alloc|\bMemoryError")
_NOT_LOADED = re.compile(r".*(?:error while loading shared libraries|cannot open shared object file).*")
# Not found or not executable; an instruction that this CPU lacks; hung up on, interrupted, terminated or out of quota.
_MACHINES_FAULT = re.compile(r"failed with (?:126|127|-4|-1|-2|-15|-24|-25)\b")
_POLL_SECONDS, _KEPT_TAIL = 0.5, 1 << 20


class CompilerLog:
    """Reports the growth of the compiler's log as progress. The dots that it prints come from a timer."""

    def __init__(self, folder: Path, progress: Progress, expected_seconds: float) -> None:
        self.workdir, self._log = folder / "compiler", folder / _LOG_NAME
        self._progress, self._expected, self._started = progress, expected_seconds, time.monotonic()
        step_log = Path(os.environ.get(STEP_LOG_VARIABLE) or folder / "step.log")
        self._kept = {name: step_log.with_name(f"{step_log.stem}-{name}") for name in (_LOG_NAME, _COMMAND_NAME)}
        self._offset, self._tail, self._first_error, self._label = 0, "", "", "Compiling"
        self._closed = threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def close(self) -> None:
        self._closed.set()
        self._follower.join()
        self._read()

    def failure(self, error: Exception, component: str) -> KilnError | None:
        """Explains the error from the log. Returns None if it was not the compiler that failed."""
        if "neuronx-cc failed" not in str(error):
            return None
        said, log = f"{self._tail}\n{error}", f"Its log is {self._kept[_LOG_NAME]}"
        if killed := _KILLED.search(said):
            title = f"The Neuron compiler ran out of memory on the {component}"
            fix = (
                "Compile on a machine with more memory (--on HOST): about 35 GB for SD 1.5 and 60 GB for SDXL, as an "
                "inf2.8xlarge has. It needs no device. Or add swap and resume the job, which keeps its finished parts."
            )
            return failure("neuron-compiler-killed", "host-memory", title, f"It reports {killed[0]}. {log}", fix)
        if "No space left on device" in said:
            title = f"The disk filled while compiling the {component}"
            return failure("disk-full", "disk-space", title, log, DISK_ADVICE)
        if missing := _NOT_LOADED.search(said):
            title, fix = "The Neuron compiler cannot load a system library", "Install the library, and resume the job."
            return failure("neuron-compiler-library", "missing-dependency", title, f"{missing[0][-300:]}\n{log}", fix)
        if _MACHINES_FAULT.search(str(error)):
            title, fix = "The Neuron compiler could not run, or was stopped from outside", "Resume the job."
            return failure("neuron-compiler-stopped", "unknown", title, f"{error}. {log}", fix)
        evidence = "\n".join(filter(None, (self._first_error, f"{error}. {log}")))
        title, fix = f"The Neuron compiler failed on the {component}", "Try another size or another SDK release."
        return failure("neuron-compiler-error", "compiler-bug", title, evidence, fix)

    def _follow(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            self._read()

    def _read(self) -> None:
        """Reads the log's new text and copies it to the job now, since a step that is stopped cannot do so later."""
        with contextlib.suppress(OSError):
            if not self._kept[_COMMAND_NAME].exists() and (self.workdir / _COMMAND_NAME).stat().st_size:
                shutil.copyfile(self.workdir / _COMMAND_NAME, self._kept[_COMMAND_NAME])
        with contextlib.suppress(OSError), self._log.open("rb") as log:
            log.seek(self._offset)
            while news := log.read(_KEPT_TAIL):
                self._offset += len(news)
                self._note(news.decode(errors="replace"))
                with self._kept[_LOG_NAME].open("ab") as kept:
                    kept.write(news)

    def _note(self, news: str) -> None:
        lines = self._tail.rpartition("\n")[2] + news  # with the start of a line that the last read cut
        self._tail = (self._tail + news)[-_KEPT_TAIL:]
        if not self._first_error and (found := _ERROR_CODE.search(lines.rpartition("\n")[0])):
            self._first_error = found[0][:400]
        if passes := _PASS.findall(lines):
            self._label = f"Compiling: {passes[-1]}"
        # The log does not say how much is left, so the bar goes by the clock, but moves only when the log does.
        self._progress(0.95 * (1 - math.exp(-2 * (time.monotonic() - self._started) / self._expected)), self._label)
