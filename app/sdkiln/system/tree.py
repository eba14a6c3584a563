"""A command and all the processes that it starts, as one thing."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from sdkiln.system.processes import apart, app_command, kill_descendants


class ProcessTree:
    def __init__(self, command: Sequence[str], folder: Path, environment: Mapping[str, str], output: IO[bytes]) -> None:
        self._keeper = subprocess.Popen(
            app_command("sdkiln.system.keeper", *command),
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            **apart(),
        )
        self.root = psutil.Process(self._keeper.pid)

    def status(self) -> int | None:
        """None while it runs. A signal is negative."""
        return self._keeper.poll()

    def end(self) -> None:
        """Safe to call at any time. It does not wait for a process that is stuck in the kernel."""
        kill_descendants(self.root)
        if self._keeper.stdin:
            self._keeper.stdin.close()
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # reaches the children of a keeper that was itself killed
                os.killpg(self._keeper.pid, signal.SIGKILL)
        self._keeper.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(0.5)
