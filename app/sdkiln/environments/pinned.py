"""Makes the app's own environment with uv, from pinned versions.

The installers' launcher and the set-up of another machine both run this before SD Kiln is there, so it keeps to
Python 3.8's standard library.
"""

import configparser
import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Callable, Mapping

PYTHONS = ((3, 11), (3, 14))
NO_CONSOLE = getattr(subprocess, "CREATE_NO_WINDOW", 0)


class InstallError(Exception):
    """Holds the last lines of the program that failed."""


def pip_settings(variables: "Mapping[str, str]") -> "dict[str, str]":
    """Reads pip's settings, where a mirror or a folder of wheels is usually set. uv does not read pip's files."""
    files = [Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", Path.home() / ".config/pip/pip.conf"]
    files += [Path(variables[name], "pip/pip.ini") for name in ("PROGRAMDATA", "APPDATA") if name in variables]
    config = configparser.RawConfigParser()
    with contextlib.suppress(configparser.Error, UnicodeError):
        config.read(files)
    settings = dict(config["global"]) if config.has_section("global") else {}
    for name, variable in (("index-url", "PIP_INDEX_URL"), ("find-links", "PIP_FIND_LINKS")):
        if variables.get(variable):
            settings[name] = variables[variable]
    return settings


def uv_defaults(variables: "Mapping[str, str]") -> "dict[str, str]":
    """Variables that make uv use pip's mirror, and the system's store, which has any company certificates."""
    mirror = None if variables.get("UV_INDEX_URL") else pip_settings(variables).get("index-url")
    return {"UV_SYSTEM_CERTS": "1", "UV_HTTP_TIMEOUT": "100", **({"UV_DEFAULT_INDEX": mirror} if mirror else {})}


class PinnedEnvironment:
    """An environment in `folder`/venv. Downloads stay beside it until `tidy`, so that a second try can use them."""

    def __init__(self, uv: Path, folder: Path, say: Callable[[str], object]) -> None:
        self._uv, self._folder, self._say = uv, folder, say
        self._running: subprocess.Popen[bytes] | None = None

    def create(self) -> None:
        """Creates it on the running Python, or if that is too old or too new, on one that uv finds or downloads."""
        python = ">={}.{},<{}.{}".format(*PYTHONS[0], *PYTHONS[1])
        if PYTHONS[0] <= sys.version_info < PYTHONS[1]:
            python = str(Path(sys.executable).resolve())  # python3 may come to mean another release
        self._run(self._uv, "venv", "--no-project", "--clear", "--python", python, "venv")

    def install_pins(self, pins: "list[str]") -> None:
        for pin in pins:
            if pin.startswith("torch==") and sys.platform == "linux":
                self._try_cpu_build(pin)
        (self._folder / "pins.txt").write_text("\n".join(pins), "utf-8")
        self._install("--requirements", "pins.txt")

    def install_wheel(self, wheel: Path) -> None:
        # By a bare name, since uv reads a # or a bracket in a path as part of a requirement.
        copy = Path(shutil.copyfile(wheel, self._folder / wheel.name))
        self._install("--no-deps", "--reinstall", copy.name)
        copy.unlink()

    def prove(self, imports: str) -> None:
        python = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
        self._run(self._folder / "venv" / python, "-I", "-c", imports)

    def tidy(self) -> None:
        shutil.rmtree(self._folder / "downloads", ignore_errors=True)

    def stop(self) -> None:
        """Kills the running command. Safe to call from any thread."""
        if self._running:
            self._running.kill()

    def _try_cpu_build(self, pin: str) -> None:
        """Tries to install torch's CPU build: the usual one on Linux brings gigabytes of CUDA that is not needed."""
        links = pip_settings(os.environ).get("find-links", "").split()
        at_hand = [word for link in links for word in ("--find-links", link)]
        for source in ([["--no-index", *at_hand]] if at_hand else []) + [["--torch-backend", "cpu"]]:
            with contextlib.suppress(InstallError):
                self._install("--no-deps", *source, pin)
                return

    def _install(self, *words: str) -> None:
        self._run(self._uv, "pip", "install", "--python", str(self._folder / "venv"), *words)

    def _run(self, program: Path, *words: str) -> None:
        variables = {**uv_defaults(os.environ), "UV_CACHE_DIR": str(self._folder / "downloads")}
        variables.update(os.environ, UV_PYTHON_INSTALL_DIR=str(self._folder / "python"), NO_COLOR="1")
        variables.update(ORT_DISABLE_TELEMETRY="1", PYTHONPATH="")
        lines = []
        with subprocess.Popen(
            [str(program), *words],
            cwd=self._folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            creationflags=NO_CONSOLE,
        ) as self._running:
            try:
                for line in self._running.stdout or ():
                    lines.append(line.decode(errors="replace").strip())
                    self._say(lines[-1])
            except BaseException:
                self.stop()
                raise
        if self._running.returncode:
            raise InstallError("\n".join(lines[-12:]) or f"{program.name} ended with {self._running.returncode}.")
