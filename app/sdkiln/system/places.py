"""Where people keep their programs, and where programs keep their settings."""

import os
import sys
from pathlib import Path

_IN_HOME = ("", "Documents", "Desktop", "Downloads", "OneDrive/Documents", "OneDrive/Desktop")
_ON_LINUX = ("/opt", "/workspace")  # the second is where rented GPU machines put everything


def usual_install_places() -> list[Path]:
    if sys.platform == "win32":
        import psutil

        shared = [Path(drive.mountpoint) for drive in psutil.disk_partitions() if "fixed" in drive.opts]
    else:
        shared = list(map(Path, _ON_LINUX))
    return [*(Path.home() / name for name in _IN_HOME), *shared]


def settings_root() -> Path:
    chosen = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME")
    return Path(chosen) if chosen else Path.home() / ".config"
