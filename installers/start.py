#!/usr/bin/env python3
"""Starts SD Kiln from a clone, after making its environment in .venv if that is missing or out of date.

    python3 installers/start.py                 opens the window
    python3 installers/start.py demo            any arguments go to the command line
    python3 installers/start.py test [--slow]   runs the tests; further arguments go to pytest
    python3 installers/start.py --repair        makes the environment again

It needs only the standard library, and writes its own output to stderr.
"""

from __future__ import annotations

import hashlib
import os
import platform
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))  # python -I and -P leave it out
from sdkiln_launcher import starting
from sdkiln_launcher.starting import SetupError, say

ROOT = Path(__file__).resolve().parents[1]
PINS = ROOT / "installers" / "pins"
ENVIRONMENT = ROOT / ".venv"
PYTHON = starting.python_of(ENVIRONMENT)
OLDEST_PYTHON = (3, 11)
CPU_TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
TEST_OPTIONS = ["--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadgroup"]


def fingerprint(group: str) -> str:
    """A hash that changes with the pins, the package's metadata, and the clone's path."""
    contents = [path.read_bytes() for path in (PINS / f"{group}.txt", ROOT / "pyproject.toml")]
    return hashlib.sha256(b"\0".join([*contents, os.fsencode(ROOT)])).hexdigest()


def stamp(group: str) -> Path:
    return ENVIRONMENT / f"sdkiln-{group}.stamp"


def is_ready(group: str) -> bool:
    return PYTHON.exists() and stamp(group).exists() and stamp(group).read_text() == fingerprint(group)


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
    starting.require_room(ROOT, "Free some space, or move this folder to a larger volume.")
    say(f"Setting up SD Kiln in {ENVIRONMENT}. This takes a few minutes, once.")
    if subprocess.call([sys.executable, "-m", "venv", "--clear", str(ENVIRONMENT)], stdout=sys.stderr) != 0:
        raise SetupError("Python could not make an environment", "On Debian or Ubuntu: sudo apt install python3-venv")


def install_cpu_torch() -> None:
    """Tries torch's CPU build. If that fails, pip later takes Linux's default, with gigabytes of unused CUDA."""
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
    # pip compiles all but an editable install. Where PYTHONDONTWRITEBYTECODE is set, every process would do it anew.
    subprocess.call([str(PYTHON), "-m", "compileall", "-qq", "app", "backends"], cwd=ROOT)
    stamp(group).write_text(fingerprint(group))


def set_up(groups: list[str], repair: bool) -> None:
    if not repair and all(map(is_ready, groups)):
        return
    try:
        with starting.setup_lock(ROOT / ".venv.lock", starting.saying_once()):
            if repair:
                create_environment()
            for group in groups:
                if not is_ready(group):
                    install(group)
    except OSError as error:
        fix = "Move this folder to a place where you can write, with enough free space."
        raise SetupError(f"SD Kiln could not set itself up: {error}", fix, "configuration") from error


def main(arguments: list[str]) -> int:
    repair, testing = arguments[:1] == [starting.REPAIR], arguments[:1] == ["test"]
    try:
        set_up(["app", "dev"] if testing else ["app"], repair)
    except KeyboardInterrupt:
        return starting.CANCELLED
    except SetupError as error:
        return starting.report(error, arguments)
    if testing:
        os.chdir(ROOT)
        return starting.hand_over([str(PYTHON), "-m", "pytest", *TEST_OPTIONS, *arguments[1:]])
    return starting.hand_over(starting.app_command(ENVIRONMENT, starting.for_the_app(arguments)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
