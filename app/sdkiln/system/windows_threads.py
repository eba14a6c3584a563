"""The states of Windows' threads, which psutil does not pass on. The layouts are winternl.h's, for 64 bits."""

import ctypes
import struct
import sys
from collections.abc import Collection, Iterator

_SYSTEM_PROCESS_INFORMATION, _LENGTH_MISMATCH = 5, -0x3FFFFFFC
_PROCESS = struct.Struct("<II72xQ168x")  # the offset of the next, its number of threads, and its id
_THREAD = struct.Struct("<68xI8x")  # its state
_READY_OR_RUNNING = (1, 2, 3, 7)


def runnable_threads(listing: bytes, pids: Collection[int]) -> int:
    return sum(state in _READY_OR_RUNNING for pid, state in _threads(listing) if pid in pids)


def _threads(listing: bytes) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(listing):
        to_next, count, pid = _PROCESS.unpack_from(listing, start)
        for number in range(count):
            yield pid, _THREAD.unpack_from(listing, start + _PROCESS.size + number * _THREAD.size)[0]
        start += to_next or len(listing)


def process_listing() -> bytes:
    """Returns Windows' raw table of processes and threads, or b"" if it is unavailable."""
    if sys.platform == "win32":
        needed, status = ctypes.c_ulong(1 << 19), _LENGTH_MISMATCH
        while status == _LENGTH_MISMATCH:
            buffer = ctypes.create_string_buffer(2 * needed.value)  # processes start meanwhile
            query = ctypes.windll.ntdll.NtQuerySystemInformation
            status = query(_SYSTEM_PROCESS_INFORMATION, buffer, len(buffer), ctypes.byref(needed))
        if status == 0:
            return buffer.raw
    return b""
