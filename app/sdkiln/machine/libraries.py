"""The system's shared libraries: which are missing, and the commands that install them."""

import functools
import os
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

from sdkiln.system.usage import proc_text
from sdkiln_backends.protocol.records import Json
from sdkiln_resources import SYSTEM_PACKAGES

_USUAL_FOLDERS = ("lib", "lib64", "usr/lib", "usr/lib64", "lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu")
_MANAGERS = ("apt-get", "dnf")


def find_library(name: str, root: Path, also_in: Sequence[Path] = ()) -> Path | None:
    """Looks where the dynamic loader would, without loading anything."""
    settings = [root / "etc/ld.so.conf", *sorted(root.glob("etc/ld.so.conf.d/*.conf"))]
    listed = [line.strip("/ ") for file in settings for line in proc_text(file).splitlines() if line.startswith("/")]
    own = filter(None, [_packages().get(name, {}).get("folder")])
    chosen = map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    folders = [*chosen, *also_in, *(root / folder for folder in (*own, *listed, *_USUAL_FOLDERS))]
    return next((folder / name for folder in folders if os.path.exists(folder / name)), None)  # noqa: PTH110 - never raises


def install_commands(names: Iterable[str], root: Path) -> list[str]:
    """The commands that install these libraries, for this system's package manager. Empty if they are not known."""
    manager = next((each for each in _MANAGERS if (root / "usr/bin" / each).exists()), None)
    known = [_packages()[name] for name in names if name in _packages()]
    if not (manager and known):
        return []
    first = [command for library in known for command in library.get("first", {}).get(manager, [])]
    refresh = ["sudo apt-get update"] if manager == "apt-get" else []
    return [*first, *refresh, f"sudo {manager} install -y {' '.join(library[manager] for library in known)}"]


@functools.cache
def _packages() -> Json:
    return tomllib.loads(SYSTEM_PACKAGES.read_text("utf-8"))
