#!/usr/bin/env python3
"""Builds installers into dist/, on Linux. It needs Python 3.11 with pip; `deb` needs dpkg-deb, and `windows` makensis.

    python3 installers/build.py windows deb server wheel

Each package holds uv, the wheel, the pinned versions and the launcher, which makes the environment on first run.
"""

import argparse
import ast
import hashlib
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
_SHARED_MODULE = "sdkiln/environments/pinned.py"
_LINUX, _WINDOWS = "manylinux_2_17_x86_64", "win_amd64"
_FOR_A_CLONE = ("editables", "hatchling", "pathspec", "pluggy", "trove-classifiers")
_QT = ("pyside6", "shiboken6")
_TOOLS = {"deb": ("dpkg-deb", "dpkg"), "windows": ("makensis", "nsis")}


def pins(with_window: bool = True) -> list[str]:
    left_out = ("#", *_FOR_A_CLONE, *(() if with_window else _QT))
    return [line for line in (HERE / "pins" / "app.txt").read_text().splitlines() if not line.startswith(left_out)]


def qt_packages() -> list[str]:
    """The Debian packages that Qt needs, parsed from the app's own list since the app is not installed here."""
    source = ast.parse((ROOT / "app" / "sdkiln" / "system" / "qt.py").read_text())
    tables = (ast.literal_eval(node) for node in ast.walk(source) if isinstance(node, ast.Dict))
    return [package for table in tables for package in table.values()]


def make_wheel(folder: Path) -> Path:
    _pip("wheel", "--no-deps", "--wheel-dir", str(folder), str(ROOT))
    return next(folder.glob("sdkiln-*.whl"))


def stage(package: Path, wheel: Path, pinned: list[str]) -> None:
    """Copies in everything that a package holds, except uv and the program that starts the launcher."""
    launcher = package / "lib" / "sdkiln_launcher"
    shutil.copytree(HERE / launcher.name, launcher, ignore=shutil.ignore_patterns("__pycache__"))
    (launcher / "__main__.py").rename(package / "lib" / "__main__.py")
    _copy(ROOT / "app" / _SHARED_MODULE, package / "lib" / _SHARED_MODULE)
    for source in (wheel, HERE / "icons" / "icon.png"):
        _copy(source, package / source.name)
    for name in ("LICENSE", "NOTICE"):
        _copy(ROOT / name, package / "licenses" / name)
    (package / "pins.txt").write_text("".join(f"{pin}\n" for pin in pinned))
    digest = hashlib.sha256(wheel.read_bytes() + (package / "pins.txt").read_bytes()).hexdigest()
    (package / "release.txt").write_text(f"{_version(wheel)} {digest}\n")


def add_uv(package: Path, platform: str) -> None:
    pin = next(line for line in pins() if line.startswith("uv=="))
    with tempfile.TemporaryDirectory() as folder:
        _pip("download", "--no-deps", "--only-binary", ":all:", "--platform", platform, "--dest", folder, pin)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as archive:
            for member in map(PurePosixPath, archive.namelist()):
                if member.parent.name == "scripts" and member.stem == "uv":
                    (package / member.name).write_bytes(archive.read(str(member)))
                elif member.parent.name == "licenses":
                    (package / "licenses" / f"uv-{member.name}").write_bytes(archive.read(str(member)))


def build_wheel(wheel: Path, work: Path, out: Path) -> Path:
    return _copy(wheel, out / wheel.name)


def build_server(wheel: Path, work: Path, out: Path) -> Path:
    package = work / f"sdkiln-{_version(wheel)}"
    _stage_for_linux(package, wheel, pins(with_window=False))
    _set_modes(package)
    path = out / f"{package.name}-server-x86_64.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        archive.add(package, package.name, filter=_ownerless)
    return path


def build_deb(wheel: Path, work: Path, out: Path) -> Path:
    usr = work / "usr"
    _stage_for_linux(usr / "lib/sdkiln", wheel, pins())
    (usr / "bin").mkdir()
    (usr / "bin/sdkiln").symlink_to("../lib/sdkiln/sdkiln")
    _copy(HERE / "linux/sdkiln.desktop", usr / "share/applications/sdkiln.desktop")
    _copy(ROOT / "resources/sdkiln_resources/icon.svg", usr / "share/icons/hicolor/scalable/apps/sdkiln.svg")
    _copy(HERE / "icons/icon.png", usr / "share/icons/hicolor/256x256/apps/sdkiln.png")
    _copy(ROOT / "NOTICE", usr / "share/doc/sdkiln/copyright")
    size = sum(path.lstat().st_size for path in usr.rglob("*"))
    fields = {"version": _version(wheel), "kibibytes": size // 1024, "qt": ", ".join(qt_packages())}
    (work / "DEBIAN").mkdir()
    (work / "DEBIAN/control").write_text((HERE / "linux/control").read_text().format(**fields))
    _set_modes(work)
    path = out / f"sdkiln_{_version(wheel)}_amd64.deb"
    subprocess.run(["dpkg-deb", "--root-owner-group", "-Zxz", "-z3", "-b", work, path], check=True, stdout=sys.stderr)
    return path


def build_windows(wheel: Path, work: Path, out: Path) -> Path:
    stage(work, wheel, pins())
    add_uv(work, _WINDOWS)
    path = out / f"SD-Kiln-{_version(wheel)}-setup.exe"
    defined = {"VERSION": _version(wheel), "PACKAGE": work, "ICON": HERE / "icons/icon.ico", "OUT": path}
    for script in ("starter.nsi", "installer.nsi"):
        options = [f"-D{name}={value}" for name, value in defined.items()]
        subprocess.run(["makensis", "-V2", "-WX", *options, HERE / "windows" / script], check=True)
    return path


def _stage_for_linux(package: Path, wheel: Path, pinned: list[str]) -> None:
    stage(package, wheel, pinned)
    add_uv(package, _LINUX)
    _copy(HERE / "linux/sdkiln", package / "sdkiln")


def _set_modes(root: Path) -> None:
    """Sets fixed permissions, whatever the umask and the checkout's own modes."""
    for path in (root, *root.rglob("*")):
        path.chmod(0o755 if path.is_dir() or path.name in ("uv", "sdkiln") else 0o644)


def _ownerless(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def _copy(source: Path, destination: Path) -> Path:
    destination.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copyfile(source, destination))


def _version(wheel: Path) -> str:
    return wheel.name.split("-")[1]


def _pip(*words: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *words], check=True)


def main() -> None:
    builders = {"windows": build_windows, "deb": build_deb, "server": build_server, "wheel": build_wheel}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="+", choices=builders)
    parser.add_argument("--out", type=Path, default=ROOT / "dist", help="the folder to put them in")
    arguments = parser.parse_args()
    for program, package in (_TOOLS[kind] for kind in arguments.kinds if kind in _TOOLS):
        if not shutil.which(program):
            parser.error(f"{program} is missing. On Debian or Ubuntu: sudo apt install {package}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        try:
            wheel = make_wheel(Path(work))
            for kind in dict.fromkeys(arguments.kinds):
                print(builders[kind](wheel, Path(work, kind), arguments.out.resolve()), flush=True)
        except subprocess.CalledProcessError as error:
            sys.exit(f"The build stopped: {error} Its message above says why.")


if __name__ == "__main__":
    main()
