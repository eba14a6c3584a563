"""What the far side runs first: it installs this very version of the app if need be, and becomes its agent.

It is sent over the link after pinned.py and frames.py, and keeps to Python 3.8's standard library. Everything goes into
SD Kiln's own folder there. The app's code gets a thin environment, which borrows the packages of another: of the
Python that runs this, if that has the right ones, and otherwise of one that uv makes.
"""

import contextlib
import importlib.metadata
import io
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sdkiln.environments.pinned import PYTHONS, InstallError, PinnedEnvironment
    from sdkiln.remote.frames import receive, send

_READY = "ready"


def ask(message: "dict[str, Any]") -> "tuple[dict[str, Any], bytes]":
    send(sys.stdout.buffer, message)
    return receive(sys.stdin.buffer)


def far_home(chosen: "str | None") -> Path:
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(chosen or os.environ.get("SDKILN_HOME") or f"{data}/sdkiln").expanduser().absolute()


def has_packages(pins: "dict[str, str]") -> bool:
    try:
        same = all(importlib.metadata.version(name).partition("+")[0] == version for name, version in pins.items())
    except importlib.metadata.PackageNotFoundError:
        return False
    return same and PYTHONS[0] <= sys.version_info < PYTHONS[1]


def install_packages(folder: Path, pins: "dict[str, str]") -> None:
    _, program = ask({"need": "uv", "machine": platform.machine()})
    (folder / "uv").write_bytes(program)
    (folder / "uv").chmod(0o755)
    environment = PinnedEnvironment(folder / "uv", folder, lambda line: ask({"need": "nothing", "news": line}))
    environment.create()
    environment.install_pins([f"{name}=={version}" for name, version in pins.items()])
    environment.tidy()
    (folder / "uv").unlink()


def install_code(folder: Path, base_python: Path) -> None:
    _, archive = ask({"need": "code"})
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder / "code")
    subprocess.run([base_python, "-m", "venv", "--without-pip", folder / "venv"], check=True, capture_output=True)
    user_site = "site.getusersitepackages() if site.ENABLE_USER_SITE else ''"
    listing = f"import site; print(*site.getsitepackages(), {user_site}, sep='\\n')"
    borrowed = subprocess.run([base_python, "-c", listing], check=True, capture_output=True).stdout
    site = next(folder.glob("venv/lib/*/site-packages"))
    (site / "sdkiln.pth").write_bytes(os.fsencode(folder / "code") + b"\n" + borrowed)
    for program in ("py-spy", "uv"):
        found = shutil.which(program, path=os.pathsep.join([str(base_python.parent), sysconfig.get_path("scripts")]))
        if found:
            (folder / "venv/bin" / program).symlink_to(found)
    subprocess.run(
        [folder / "venv/bin/python", "-m", "compileall", "-q", folder / "code"], check=False, capture_output=True
    )


@contextlib.contextmanager
def making(folder: Path) -> Any:
    """Makes a fresh folder, and marks it ready if the block succeeds. Otherwise the folder is removed."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield
        (folder / _READY).touch()
    finally:
        if not (folder / _READY).exists():
            shutil.rmtree(folder, ignore_errors=True)


def is_ready(folder: Path) -> bool:
    return (folder / _READY).exists() and (folder / "venv/bin/python").exists()


def prepare(home: Path, wanted: "dict[str, Any]") -> Path:
    import fcntl

    app, packages = home / "apps" / str(wanted["app"]), home / "apps" / str(wanted["packages"])
    if is_ready(app):
        return app
    app.parent.mkdir(parents=True, exist_ok=True)
    with (app.parent / "lock").open("w") as lock:
        if sys.platform != "win32":
            fcntl.flock(lock, fcntl.LOCK_EX)
        borrows_own = not is_ready(packages) and has_packages(wanted["pins"])
        if not (borrows_own or is_ready(packages)):
            ask({"need": "consent"})
            with making(packages):
                install_packages(packages, wanted["pins"])
        if not is_ready(app):
            with making(app):
                install_code(app, Path(sys.executable) if borrows_own else packages / "venv/bin/python")
    return app


def main() -> None:
    wanted, _ = ask({"need": "wishes", "system": platform.system()})
    home = far_home(wanted["home"])
    try:
        python = str(prepare(home, wanted) / "venv/bin/python")
    except (InstallError, OSError, subprocess.CalledProcessError) as error:
        send(sys.stdout.buffer, {"need": "help", "news": str(error)})
        return
    os.environ["SDKILN_HOME"] = str(home)
    os.execv(python, [python, "-P", "-m", "sdkiln.agent"])


if __name__ == "__main__":
    with contextlib.suppress(EOFError, BrokenPipeError):
        main()
