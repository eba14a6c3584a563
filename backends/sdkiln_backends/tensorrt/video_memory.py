"""Windows' budget of video memory for this process. Past it, Windows moves memory to the host and work crawls.

CUDA's own figure of free memory does not go by that budget. The layouts are those of d3dkmthk.h.
"""

import ctypes
import sys
from typing import Any

_LOCAL_SEGMENTS = 0  # the card's own memory


class _OpenAdapter(ctypes.Structure):
    _fields_ = (("luid", ctypes.c_ubyte * 8), ("adapter", ctypes.c_uint32))


class _MemoryInfo(ctypes.Structure):
    _fields_ = (
        ("process", ctypes.c_void_p),  # null is this one
        ("adapter", ctypes.c_uint32),
        ("segments", ctypes.c_int32),
        ("budget", ctypes.c_uint64),
        ("usage", ctypes.c_uint64),
        ("reservation", ctypes.c_uint64),
        ("available_for_reservation", ctypes.c_uint64),
        ("physical_adapter", ctypes.c_uint32),
    )


def graphics_kernel() -> Any:
    """Windows' library that knows the budgets. None on other systems."""
    library = None
    if sys.platform == "win32":
        library = ctypes.WinDLL("gdi32")
    return library


def budget_left(kernel: Any, luid: bytes) -> int | None:
    """The bytes that this process may still take on the card with that id. None for one in TCC mode, which has none."""
    opened = _OpenAdapter.from_buffer_copy(luid[:8].ljust(ctypes.sizeof(_OpenAdapter), b"\0"))
    if kernel.D3DKMTOpenAdapterFromLuid(ctypes.byref(opened)):
        return None
    info = _MemoryInfo(adapter=opened.adapter, segments=_LOCAL_SEGMENTS)
    failed = kernel.D3DKMTQueryVideoMemoryInfo(ctypes.byref(info))
    kernel.D3DKMTCloseAdapter(ctypes.byref(ctypes.c_uint32(opened.adapter)))
    return None if failed or not info.budget else max(0, int(info.budget - info.usage))
