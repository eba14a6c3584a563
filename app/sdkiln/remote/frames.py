"""Messages over a pipe: a marked line of JSON, then the bytes that it announces.

The far side runs this file before anything is installed there, so it keeps to Python 3.8's standard library.
"""

import json
from typing import IO, Any

_MARK = b"\x1eSDKILN "
_LONGEST, _KEPT_NOISE = 64 << 20, 2000


def send(stream: IO[bytes], message: "dict[str, Any]", data: bytes = b"") -> None:
    stream.write(_MARK + json.dumps([len(data), message]).encode() + b"\n")
    stream.write(data)
    stream.flush()


def receive(stream: IO[bytes]) -> "tuple[dict[str, Any], bytes]":
    """Skips what a login script prints. Once the other side has gone, raises EOFError with the end of that."""
    skipped = b""
    while True:
        line = stream.readline(_LONGEST)
        skipped = skipped if _MARK in line else (skipped + line)[-_KEPT_NOISE:]
        if not line.endswith(b"\n"):
            raise EOFError(skipped.decode(errors="replace"))
        if _MARK in line:
            length, message = json.loads(line.rpartition(_MARK)[2])
            data = stream.read(min(length, _LONGEST))
            if len(data) != length:
                raise EOFError
            return message, data
