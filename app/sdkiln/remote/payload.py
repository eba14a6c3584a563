"""What another machine is given to run this very version of the app: its code, its pins, and uv."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import io
import platform
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from packaging.requirements import Requirement

from sdkiln import __version__
from sdkiln.environments import pinned
from sdkiln.system.processes import apart
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.packages import package_name
from sdkiln_backends.protocol.records import Json

_PACKAGES = ("sdkiln", "sdkiln_backends", "sdkiln_resources")
_WINDOW = ("pyside6", "shiboken6")
_TORCH_CUDA = ("nvidia-", "cuda-", "triton")  # the far side is given a torch without it
_LINUX = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}


def starter() -> bytes:
    """The bootstrap program as ssh's stdin takes it: a line with its length, then its source."""
    here = Path(__file__).parent
    program = b"".join(path.read_bytes() for path in (Path(pinned.__file__), here / "frames.py", here / "bootstrap.py"))
    return b"%d\n%s" % (len(program), program)


@functools.cache
def install_request() -> Json:
    """The folders and pins to install. The names hash their contents, so that versions can stand side by side."""
    pins, code = _pins(), hashlib.sha256()
    packages = hashlib.sha256(repr(pins).encode()).hexdigest()[:12]
    for name, content in _files().items():
        code.update(name.encode() + content)
    return {
        "app": f"sdkiln-{__version__}-{code.hexdigest()[:12]}-{packages[:4]}",
        "packages": f"packages-{packages}",
        "pins": pins,
    }


def code_archive() -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        for name, content in _files().items():
            zipped.writestr(name, content)
    return archive.getvalue()


def uv_program(machine: str, environment: dict[str, str]) -> bytes:
    """Returns uv for Linux on that processor. It is downloaded here, since the far side has no installer yet."""
    from uv import find_uv_bin

    if (sys.platform, platform.machine()) == ("linux", machine):
        return Path(find_uv_bin()).read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        command = [find_uv_bin(), "pip", "install", "--no-cache", "--python", sys.executable, "--target", folder]
        command += [f"--python-platform={machine}-manylinux_2_28", f"uv=={importlib.metadata.version('uv')}"]
        variables = pinned.uv_defaults(environment) | environment
        run = subprocess.run(command, env=variables, capture_output=True, check=False, **apart())
        for program in Path(folder).glob("*/uv"):
            if program.is_file():
                return program.read_bytes()
    title, fix = "The installer for the other machine could not be downloaded", "Check this machine's connection."
    raise failure("install-offline", "missing-dependency", title, run.stderr.decode(errors="replace")[-600:], fix)


def _files() -> dict[str, bytes]:
    files = {}
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        assert spec
        assert spec.origin
        root = Path(spec.origin).parent
        for path in sorted(root.rglob("*")):
            name = path.relative_to(root.parent).as_posix()
            if path.is_file() and "__pycache__" not in name and not name.startswith("sdkiln/gui/"):
                files[name] = path.read_bytes()
    installed = importlib.metadata.distribution("sdkiln")
    for name in ("METADATA", "entry_points.txt"):
        files[f"sdkiln-{__version__}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    return files


def _pins() -> dict[str, str]:
    """Pins the app's dependencies at their local versions. Any not installed here is left to the far side."""
    pins: dict[str, str] = {}
    waiting = ["sdkiln"]
    while waiting:
        package = waiting.pop()
        left_out = _TORCH_CUDA if package == "torch" else _WINDOW
        system = _LINUX | {"extra": "tensorrt" if package == "sdkiln" else ""}
        for needed in map(Requirement, importlib.metadata.requires(package) or []):
            name, applies = package_name(needed.name), not needed.marker or needed.marker.evaluate(system)
            if applies and name not in pins and not name.startswith(left_out):
                try:
                    pins[name] = importlib.metadata.version(name).partition("+")[0]
                except importlib.metadata.PackageNotFoundError:
                    continue
                waiting.append(name)
    return dict(sorted(pins.items()))
