"""Whether the window can open, found without loading Qt, which aborts the process when it cannot."""

import ctypes
import importlib.util
import os
import sys

from sdkiln_backends.protocol.findings import Finding

# Each library that Qt's wheels expect of the system, with its Debian package.
_ALWAYS = {
    "libEGL.so.1": "libegl1",
    "libGL.so.1": "libgl1",
    "libdbus-1.so.3": "libdbus-1-3",
    "libfontconfig.so.1": "libfontconfig1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libxkbcommon.so.0": "libxkbcommon0",
}
_FOR_X11 = {
    "libX11-xcb.so.1": "libx11-xcb1",
    "libxcb-cursor.so.0": "libxcb-cursor0",
    "libxcb-icccm.so.4": "libxcb-icccm4",
    "libxcb-image.so.0": "libxcb-image0",
    "libxcb-render-util.so.0": "libxcb-render-util0",
    "libxcb-keysyms.so.1": "libxcb-keysyms1",
    "libxcb-randr.so.0": "libxcb-randr0",
    "libxcb-shape.so.0": "libxcb-shape0",
    "libxcb-sync.so.1": "libxcb-sync1",
    "libxcb-xfixes.so.0": "libxcb-xfixes0",
    "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
}
_WITHOUT_A_WINDOW = "The command line needs no window: add `demo` or `--help` to the command that you ran."


def window_problem() -> Finding | None:
    if importlib.util.find_spec("PySide6") is None:
        fix = f"The server package has no window; the other installers and `pip install` bring Qt. {_WITHOUT_A_WINDOW}"
        return Finding("qt-missing", "missing-dependency", "Qt is not installed", fix=fix)
    if sys.platform != "linux":
        return None
    platform = os.environ.get("QT_QPA_PLATFORM") or ("wayland" if os.environ.get("WAYLAND_DISPLAY") else "xcb")
    on_x11 = platform.startswith("xcb")
    if on_x11 and not os.environ.get("DISPLAY"):
        return _no_display("Neither DISPLAY nor WAYLAND_DISPLAY is set.")
    needed = _ALWAYS | _FOR_X11 if on_x11 else _ALWAYS
    if missing := {library: package for library, package in needed.items() if not _loads(library)}:
        return Finding(
            "qt-libraries-missing",
            "missing-dependency",
            "The window needs system libraries that are not installed",
            f"Missing: {', '.join(missing)}.",
            f"On Debian or Ubuntu run `sudo apt install {' '.join(missing.values())}`; elsewhere, install the "
            f"packages that provide those files. {_WITHOUT_A_WINDOW}",
        )
    if on_x11 and not _x_server_answers():
        return _no_display(f"No X server answers at DISPLAY={os.environ['DISPLAY']}.")
    return None


def _no_display(evidence: str) -> Finding:
    fix = f"Start it from a desktop, or connect with `ssh -X`. {_WITHOUT_A_WINDOW}"
    return Finding("display-missing", "configuration", "There is no display to open the window on", evidence, fix)


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _x_server_answers() -> bool:
    xcb = ctypes.CDLL("libxcb.so.1")
    xcb.xcb_connect.restype = ctypes.c_void_p
    # Left open: a bare X server resets when its last client leaves, and would then refuse Qt.
    return not xcb.xcb_connection_has_error(ctypes.c_void_p(xcb.xcb_connect(None, None)))


def claim_taskbar_icon() -> None:
    """Gives the window its own taskbar icon on Windows, which would otherwise group it under Python's."""
    if sys.platform == "win32":
        ctypes.windll.shell32.SetCurrentProcessExplicitAppUserModelID("SDKiln.Window")
