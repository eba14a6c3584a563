"""Runs a command and all the processes that it starts as one unit."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from sdkiln.system.processes import apart, kill_descendants


class ProcessTree:
    def __init__(
        self, command: Sequence[str], folder: Path, environment: Mapping[str, str], merged: bool, takes_input: bool
    ) -> None:
        """`pipes` gives its stdout and stderr, or with `merged` one pipe that holds both in their true order."""
        self._keeper = subprocess.Popen(
            # -E: the command's PYTHONPATH and PYTHONHOME are not meant for us.
            [sys.executable, "-E", "-P", "-m", "sdkiln.system.keeper", *(["--input"] if takes_input else []), *command],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merged else subprocess.PIPE,
            **apart(),
        )
        self.root = psutil.Process(self._keeper.pid)
        self.pipes = [pipe for pipe in (self._keeper.stdout, self._keeper.stderr) if pipe]
        if sys.platform == "linux":
            import fcntl

            for pipe in self.pipes:  # room for a burst while the reader pauses
                with contextlib.suppress(OSError):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)

    def write(self, data: bytes) -> None:
        """Writes to the command's stdin. It raises nothing if the command has ended; `status` tells that."""
        assert self._keeper.stdin
        with contextlib.suppress(OSError):
            self._keeper.stdin.write(data)
            self._keeper.stdin.flush()

    def status(self) -> int | None:
        """The exit status, which is negative for a signal, or None while the command runs."""
        return self._keeper.poll()

    def end(self, last_seen: Sequence[psutil.Process]) -> None:
        """Kills the whole tree. It is safe at any time, and does not wait for a process stuck in the kernel."""
        kill_descendants(self.root)
        # A keeper that was itself killed has let go of its tree.
        for process in last_seen:
            kill_descendants(process, patience=0.1)
            with contextlib.suppress(psutil.Error):
                process.kill()
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
        if self._keeper.stdin:
            with contextlib.suppress(OSError):  # it may hold bytes for a keeper that has gone
                self._keeper.stdin.close()
        self._keeper.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(0.5)
