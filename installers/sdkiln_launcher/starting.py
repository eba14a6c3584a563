"""What every way of starting SD Kiln needs: a lock around the set-up, its failure, and handing over to the app."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Callable, Iterator

REFUSED, CANCELLED = 2, 130
NEEDED_GIGABYTES = 3
REPAIR = "--repair"


class SetupError(Exception):
    def __init__(self, title: str, fix: str, category: str = "missing-dependency", evidence: str = "") -> None:
        super().__init__(title)
        self.title, self.fix, self.category, self.evidence = title, fix, category, evidence


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def report(error: SetupError, arguments: list[str]) -> int:
    say("\n".join(filter(None, [f"Error: {error.title}", error.evidence, f"  {error.fix}"])))
    if "--json" in arguments:
        print(json.dumps({"findings": [{"code": "setup-failed", "severity": "error", **vars(error)}]}))
    return REFUSED


def python_of(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def app_command(environment: Path, arguments: list[str]) -> list[str]:
    return [str(python_of(environment)), "-P", "-m", "sdkiln", *arguments]


def for_the_app(arguments: list[str]) -> list[str]:
    """Strips --repair. With no command after it, the app gets --version, to show that it starts."""
    return (arguments[1:] or ["--version"]) if arguments[:1] == [REPAIR] else arguments


def require_room(folder: Path, fix: str) -> None:
    if shutil.disk_usage(folder).free < NEEDED_GIGABYTES * 10**9:
        raise SetupError(f"Setting up needs {NEEDED_GIGABYTES} GB free in {folder}", fix, "disk-space")


def try_lock(file: IO[str]) -> bool:
    """Locks the file without waiting. The lock lasts until the file closes or the process dies."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


@contextlib.contextmanager
def setup_lock(path: Path, waiting: Callable[[str], object]) -> Iterator[None]:
    """Holds the set-up lock, so that a second start waits for the first one's set-up."""
    with path.open("a") as file:
        while not try_lock(file):
            waiting("Waiting for another start of SD Kiln to finish setting up")
            time.sleep(0.5)
        yield


def saying_once() -> Callable[[str], None]:
    said: set[str] = set()

    def once(text: str) -> None:
        if text not in said:
            said.add(text)
            say(text)

    return once


def hand_over(command: list[str]) -> int:
    if sys.platform == "win32":  # it has no exec
        child = subprocess.Popen(command)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the child too, which answers it
        return child.wait()
    else:  # noqa: RET505 - mypy skips only a branch for the other platform
        return os.execv(command[0], command)
