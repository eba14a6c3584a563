#!/usr/bin/env python3
"""Starts SD Kiln from a clone, after making its environment in .venv if that is missing or out of date.

    python3 installers/start.py                 opens the window
    python3 installers/start.py demo            any arguments go to the command line
    python3 installers/start.py test [--slow]   runs the tests; further arguments go to pytest

It needs only the standard library, and writes its own output to stderr.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PINS = ROOT / "installers" / "pins"
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
OLDEST_PYTHON = (3, 11)
CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
NEEDED_GIGABYTES = 3
TEST_OPTIONS = ["--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadgroup"]


class SetupError(Exception):
    def __init__(self, title: str, fix: str, category: str = "missing-dependency") -> None:
        super().__init__(title)
        self.title, self.fix, self.category = title, fix, category


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def fingerprint(group: str) -> str:
    """Changes with the pins, the package's metadata, and the place of the clone."""
    contents = [path.read_bytes() for path in (PINS / f"{group}.txt", ROOT / "pyproject.toml")]
    return hashlib.sha256(b"\0".join([*contents, os.fsencode(ROOT)])).hexdigest()


def stamp(group: str) -> Path:
    return ENVIRONMENT / f"sdkiln-{group}.stamp"


def is_ready(group: str) -> bool:
    return PYTHON.exists() and stamp(group).exists() and stamp(group).read_text() == fingerprint(group)


@contextlib.contextmanager
def setup_lock() -> Iterator[None]:
    """A second start waits for the first one's set-up."""
    with (ROOT / ".venv.lock").open("w") as file:
        announced = False
        while True:
            try:
                if sys.platform == "win32":
                    import msvcrt

                    msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
                else:
                    import fcntl

                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except (BlockingIOError, PermissionError):
                if not announced:
                    say("Waiting for another start of SD Kiln to finish setting up.")
                announced = True
                time.sleep(0.5)
        yield


def pip_install(*arguments: str, quiet: bool = False) -> bool:
    # These would make pip take packages from, or put them into, somewhere other than our environment.
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PIP_TARGET")}
    command = [str(PYTHON), "-m", "pip", "install", "--disable-pip-version-check", "--no-user", *arguments]
    output = subprocess.DEVNULL if quiet else sys.stderr
    return subprocess.call(command, cwd=ROOT, env=environment, stdout=output, stderr=output) == 0


def create_environment() -> None:
    if sys.version_info < OLDEST_PYTHON:
        title = f"SD Kiln needs Python 3.11 or later, and this is {platform.python_version()}"
        raise SetupError(title, "Install a newer Python, and start SD Kiln with that.", "version-mismatch")
    if shutil.disk_usage(ROOT).free < NEEDED_GIGABYTES * 10**9:
        title = f"Setting up needs {NEEDED_GIGABYTES} GB free in {ROOT}"
        raise SetupError(title, "Free some space, or move this folder to a larger volume.", "disk-space")
    say(f"Setting up SD Kiln in {ENVIRONMENT}. This takes a few minutes, once.")
    if subprocess.call([sys.executable, "-m", "venv", "--clear", str(ENVIRONMENT)], stdout=sys.stderr) != 0:
        raise SetupError("Python could not make an environment", "On Debian or Ubuntu: sudo apt install python3-venv")


def install_cpu_torch() -> None:
    """On Linux the usual torch brings gigabytes of CUDA that SD Kiln never uses. If both tries fail, that one comes."""
    pin = next(line for line in (PINS / "app.txt").read_text().splitlines() if line.startswith("torch=="))
    if sys.platform == "linux" and not pip_install("--no-deps", "--no-index", pin, quiet=True):
        pip_install("--no-deps", "--retries", "1", "--timeout", "15", "--index-url", CPU_TORCH_INDEX, pin)


def install(group: str) -> None:
    if group == "app":
        has_pip = PYTHON.exists() and subprocess.call([str(PYTHON), "-m", "pip", "-V"], stdout=sys.stderr) == 0
        if not has_pip:
            create_environment()
        install_cpu_torch()
    installed = pip_install("--requirement", str(PINS / f"{group}.txt"))
    if installed and group == "app":
        installed = pip_install("--no-deps", "--no-build-isolation", "--editable", ".")
    if not installed:
        fix = "pip's message above says why. Check the connection and start again: what was installed is kept."
        raise SetupError("SD Kiln's packages could not be installed", fix)
    stamp(group).write_text(fingerprint(group))


def set_up(groups: list[str]) -> None:
    if all(map(is_ready, groups)):
        return
    try:
        with setup_lock():
            for group in groups:
                if not is_ready(group):
                    install(group)
    except OSError as error:
        fix = "Move this folder to a place where you can write, with enough free space."
        raise SetupError(f"SD Kiln could not set itself up: {error}", fix, "configuration") from error


def hand_over(command: list[str]) -> int:
    if sys.platform == "win32":  # it has no exec
        child = subprocess.Popen(command)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the child too, which answers it
        return child.wait()
    else:  # noqa: RET505 - mypy skips only a branch for the other platform
        return os.execv(command[0], command)


def main(arguments: list[str]) -> int:
    testing = arguments[:1] == ["test"]
    try:
        set_up(["app", "dev"] if testing else ["app"])
    except KeyboardInterrupt:
        return 130
    except SetupError as error:
        say(f"Error: {error.title}\n  {error.fix}")
        if "--json" in arguments:
            finding = {"code": "setup-failed", "severity": "error", "evidence": "", **vars(error)}
            print(json.dumps({"findings": [finding]}))
        return 2
    if testing:
        os.chdir(ROOT)
        return hand_over([str(PYTHON), "-m", "pytest", *TEST_OPTIONS, *arguments[1:]])
    return hand_over([str(PYTHON), "-P", "-m", "sdkiln", *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
