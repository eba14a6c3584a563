"""How many bytes processes move over TCP. Linux counts them for each socket only, and tells through netlink."""

import contextlib
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

# The layouts are those of linux/netlink.h, linux/inet_diag.h and linux/tcp.h.
_HEADER = struct.Struct("=IHH8x")  # length, type, flags
_REQUEST = struct.Struct("=BBBxI48x")  # family, protocol, the attributes wanted, the states wanted
_SOCKET = struct.Struct("=68xI")  # its inode
_ATTRIBUTE = struct.Struct("=HH")  # length, type
_TCP_INFO = struct.Struct("=120xQQ")  # bytes acknowledged, bytes received
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_INET_DIAG_INFO, _ESTABLISHED = 2, 1


class NetworkMeter:
    """Adds up the traffic of connections while they are open. It stays at 0 on other systems."""

    def __init__(self) -> None:
        self._by_socket: dict[int, int] = {}
        self.total = 0

    def measure(self, processes: Sequence[psutil.Process]) -> None:
        if not (own := _socket_inodes(processes)):
            return
        with contextlib.suppress(OSError, struct.error):  # a sandbox or an old kernel may not tell
            counts = {inode: count for inode, count in _tcp_traffic() if inode in own}
            self.total += sum(max(0, count - self._by_socket.get(inode, 0)) for inode, count in counts.items())
            self._by_socket = counts


def _socket_inodes(processes: Sequence[psutil.Process]) -> set[int]:
    inodes = set()
    for process in processes if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):
            for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if descriptor.is_socket():
                        inodes.add(descriptor.stat().st_ino)
    return inodes


def _tcp_traffic() -> Iterator[tuple[int, int]]:
    """Yields each open connection's inode, with the bytes that it has sent and received."""
    for family in (socket.AF_INET, socket.AF_INET6):
        request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _INET_DIAG_INFO - 1, 1 << _ESTABLISHED)
        for answer in _ask_kernel(request):
            for kind, value in _records(answer[_SOCKET.size :], _ATTRIBUTE):
                if kind == _INET_DIAG_INFO:
                    yield _SOCKET.unpack_from(answer)[0], sum(_TCP_INFO.unpack_from(value))


def _ask_kernel(request: bytes) -> list[bytes]:
    answers: list[bytes] = []
    if sys.platform == "linux":
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
            kernel.settimeout(0.5)
            kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST) + request)
            while True:
                for kind, answer in _records(kernel.recv(1 << 16), _HEADER):
                    if kind != _SOCK_DIAG_BY_FAMILY:  # the end of the list, or an error
                        return answers
                    answers.append(answer)
    return answers


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Splits netlink's records, which each start with their length and type and are padded to 4 bytes."""
    start = 0
    while start < len(data):
        length, kind = header.unpack_from(data, start)[:2]
        yield kind, data[start + header.size : start + length]
        start += max(header.size, (length + 3) // 4 * 4)
