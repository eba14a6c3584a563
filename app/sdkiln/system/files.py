"""Whether a file has changed and whether a folder can be written to, which Windows tells in its own way."""

import ctypes
import os
import sys
from pathlib import Path

from sdkiln.system.paths import nearest_existing
from sdkiln_backends.protocol.findings import failure


def require_writable(folder: Path) -> None:
    existing = nearest_existing(folder)
    if not existing.is_dir() or not is_writable(existing):
        evidence = f"{existing} is {'not writable' if existing.is_dir() else 'a file'}."
        title, fix = f"Nothing can be saved in {folder}", "Choose another place with --out or SDKILN_HOME."
        raise failure("folder-unwritable", "configuration", title, evidence, fix)


def file_stamp(path: Path) -> list[int]:
    """Returns numbers that change with the file. They include ctime, since tools can put mtime back."""
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns, _change_time(path, stat), stat.st_ino]


def changed_since(path: Path, moment_ns: int) -> bool:
    return _change_time(path, path.stat()) >= moment_ns


if sys.platform == "win32":
    import msvcrt

    _FILE_BASIC_INFO = 0
    _TICKS_BEFORE_1970 = 116_444_736_000_000_000  # Windows counts tenths of a microsecond from 1601

    def _change_time(path: Path, stat: os.stat_result) -> int:
        """Asks Windows for the change time, since st_ctime is the creation time there."""
        times = (ctypes.c_int64 * 5)()  # created, read, written, changed, and the attributes
        with path.open("rb") as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            ctypes.windll.kernel32.GetFileInformationByHandleEx(handle, _FILE_BASIC_INFO, times, ctypes.sizeof(times))
        return (int(times[3]) - _TICKS_BEFORE_1970) * 100

    def is_writable(folder: Path) -> bool:
        """Tries making a folder, since os.access ignores a folder's permissions on Windows."""
        probe = folder / f".sdkiln-{os.urandom(4).hex()}"
        try:
            probe.mkdir()
            probe.rmdir()
        except OSError:
            return False
        return True

else:

    def _change_time(path: Path, stat: os.stat_result) -> int:
        return stat.st_ctime_ns

    def is_writable(folder: Path) -> bool:
        return os.access(folder, os.W_OK)
