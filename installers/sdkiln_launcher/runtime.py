"""The environment that an installed SD Kiln runs in, made from the package's uv, pins and wheel."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Callable

from sdkiln.environments.pinned import InstallError, PinnedEnvironment
from sdkiln_launcher.starting import SetupError, python_of, require_room, setup_lock, try_lock

_PROOF = (
    "import sdkiln.cli.main, torch, onnx, onnxruntime; "
    "from diffusers import UNet2DConditionModel; from transformers import CLIPTextModel"
)
_ELSEWHERE = "install SD Kiln on another drive" if sys.platform == "win32" else "name another folder in SDKILN_HOME"
_MORE_ROOM = f"Free some space, or {_ELSEWHERE}."
_CAUSES = (
    (r"No space left|not enough space|quota exceeded", "disk-space", _MORE_ROOM),
    (
        r"certificate|UnknownIssuer",
        "configuration",
        "If a company proxy signs your traffic, name its certificate in SSL_CERT_FILE.",
    ),
    (
        r"\((os error|WinError) (5|32)\)|\[WinError (5|32)\]",
        "configuration",
        "Its files are in use. Close SD Kiln's windows, and try again.",
    ),
    (
        r"DLL load failed|WinError (126|1114)",
        "missing-dependency",
        "PyTorch needs Microsoft's Visual C++ runtime. Install https://aka.ms/vs/17/release/vc_redist.x64.exe",
    ),
    (
        r"No solution found|no wheels with a matching",
        "version-mismatch",
        "A package is not on offer for this system. If you use a mirror, check that it is up to date.",
    ),
    (
        r"error sending request|Failed to (fetch|download)|Request failed|timed out",
        "missing-dependency",
        "Check the connection and any proxy (HTTPS_PROXY), then try again. What was downloaded is kept.",
    ),
)


class CancelledError(Exception):
    pass


def app_home() -> Path:
    """SD Kiln's data folder. It must match sdkiln.system.paths.home."""
    usual = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_DATA_HOME") or "~/.local/share"
    return Path(os.environ.get("SDKILN_HOME", "").strip(" \"'") or f"{usual}/sdkiln").expanduser().absolute()


class Runtime:
    def __init__(self, package: Path) -> None:
        self.package = package
        # On Windows the package is the user's own, and its uninstaller takes the environment with it.
        self.folder = (package if sys.platform == "win32" else app_home()) / "runtime"
        self.environment, self._earlier = self.folder / "venv", self.folder / "venv-earlier"
        self._stamp = self.environment / "sdkiln.stamp"
        self._uv: PinnedEnvironment | None = None
        self._cancelled = False

    def is_current(self) -> bool:
        return self._is_whole() and self._stamp.read_bytes() == self._fingerprint()

    def can_start(self) -> bool:
        """Whether the environment can be used as it is. An outdated one can while a job runs, so updates wait."""
        return self.is_current() or (self._is_whole() and _job_runs())

    def set_up(self, repair: bool, step: Callable[[str], object], detail: Callable[[str], object]) -> None:
        """Makes, updates or repairs the environment. Raises SetupError, or CancelledError after `cancel`."""

        def cancellable(tell: Callable[[str], object]) -> Callable[[str], None]:
            def told(text: str) -> None:
                self._raise_if_cancelled()
                tell(text)

            return told

        self._cancelled = False
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with setup_lock(self.folder / "lock", cancellable(step)):
                if repair:
                    self._remake(cancellable(step), cancellable(detail))
                elif not self.is_current():
                    self._make(cancellable(step), cancellable(detail))
        except InstallError as error:
            self._raise_if_cancelled()
            raise _explained("SD Kiln's packages could not be installed", str(error)) from error
        except OSError as error:
            raise _explained("SD Kiln could not set itself up", str(error), f"Mend that, or {_ELSEWHERE}.") from error

    def cancel(self) -> None:
        self._cancelled = True
        if self._uv:
            self._uv.stop()

    def _raise_if_cancelled(self) -> None:
        if self._cancelled:
            raise CancelledError

    def _is_whole(self) -> bool:
        return python_of(self.environment).exists() and self._stamp.exists()

    def _fingerprint(self) -> bytes:
        """Hashes the release and the folder, since an environment's scripts hold its absolute path."""
        release = (self.package / "release.txt").read_bytes()
        return hashlib.sha256(release + os.fsencode(self.folder)).hexdigest().encode()

    def _remake(self, step: Callable[[str], None], detail: Callable[[str], None]) -> None:
        """Rebuilds the environment, and restores the old one if that fails."""
        if _job_runs():
            fix = "Repair SD Kiln when the job has ended, or cancel the job."
            raise SetupError("A job is running in the environment that would be replaced", fix, "configuration")
        shutil.rmtree(self._earlier, ignore_errors=True)
        if self.environment.exists():
            self.environment.rename(self._earlier)
        try:
            self._make(step, detail)
        except BaseException:
            if self._earlier.exists():
                shutil.rmtree(self.environment, ignore_errors=True)
                self._earlier.rename(self.environment)
            raise

    def _make(self, step: Callable[[str], None], detail: Callable[[str], None]) -> None:
        program = self.package / ("uv.exe" if sys.platform == "win32" else "uv")
        self._uv = uv = PinnedEnvironment(program, self.folder, detail)
        pins = (self.package / "pins.txt").read_text("utf-8").splitlines()
        step("Step 1 of 4: preparing Python")
        if self._is_whole():
            self._stamp.write_bytes(b"")  # matches no release, but lets a failed update resume
        else:
            if not (self.folder / "downloads").exists():
                require_room(self.folder, _MORE_ROOM)
            uv.create()
        step("Step 2 of 4: downloading PyTorch, TensorRT and the other packages")
        uv.install_pins(pins)
        step("Step 3 of 4: installing SD Kiln")
        uv.install_wheel(next(self.package.glob("sdkiln-*.whl")))
        step("Step 4 of 4: trying it")
        has_qt = any(pin.startswith("pyside6") for pin in pins)
        uv.prove(f"{_PROOF}; import PySide6.QtCore" if has_qt else _PROOF)
        self._raise_if_cancelled()
        self._stamp.write_bytes(self._fingerprint())
        uv.tidy()
        shutil.rmtree(self._earlier, ignore_errors=True)


def _job_runs() -> bool:
    lock = app_home() / "runner.lock"
    if not lock.exists():
        return False
    with lock.open("a") as file:
        return not try_lock(file)


def _explained(
    title: str, said: str, otherwise: str = "Try again. If it happens again, report this text."
) -> SetupError:
    evidence = re.sub(r"://[^/@\s]+@", "://", said)  # a mirror's password
    for pattern, category, fix in _CAUSES:
        if re.search(pattern, " ".join(evidence.split())):
            return SetupError(title, fix, category, evidence)
    return SetupError(title, otherwise, "configuration", evidence)
