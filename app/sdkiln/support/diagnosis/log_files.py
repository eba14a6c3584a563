"""Opens a log however it was saved or packed, as chunks of UTF-8."""

import bz2
import codecs
import gzip
import io
import itertools
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

from sdkiln_backends.protocol.findings import KilnError, failure
from sdkiln_backends.protocol.units import GIB, MIB, bytes_text

LONGEST_LOG = 2 * GIB
# A packed log's length is known only by unpacking it, so each limit is what its method unpacks in about a second.
LONGEST_DEFLATED, _LONGEST_OTHERWISE = 512 * MIB, 64 * MIB
_PACKINGS: dict[bytes, tuple[Callable[[IO[bytes]], Any], int]] = {
    b"\x1f\x8b": (gzip.open, LONGEST_DEFLATED),
    b"BZh": (bz2.open, _LONGEST_OTHERWISE),
    b"\xfd7zXZ\0": (lzma.open, _LONGEST_OTHERWISE),
}
_CHUNK_BYTES, _SAMPLE = 256 * 1024, 4096
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError)
_SAFETENSORS_START = re.compile(rb'(?s).{4}\0{4}\{"')  # its header is text
_HOLE = re.compile(rb"\A\0{4,}")  # left at the start of a log that was emptied while a program wrote to it


class LogTooLongError(KilnError):
    def __init__(self, limit: int) -> None:
        is_packed = limit < LONGEST_LOG
        title = f"The log {'unpacks to' if is_packed else 'is'} more than the limit of {bytes_text(limit)}"
        unpack = f", or unpack it: a plain log may have {bytes_text(LONGEST_LOG)}" if is_packed else ""
        fix = f"Give only the part from the run that failed{unpack}."
        super().__init__(failure("log-too-long", "configuration", title, fix=fix).finding)


def decoded_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yields the log unpacked, and as UTF-8. A damaged archive yields what it can."""
    chunks = _unpacked(io.BufferedReader(cast(io.RawIOBase, stream), _CHUNK_BYTES))
    first = _HOLE.sub(b"", next(chunks, b""))
    texts = codecs.iterdecode(itertools.chain([first], chunks), json.detect_encoding(first), "replace")
    start = next(texts, "")
    if _SAFETENSORS_START.match(first) or _is_binary(start[:_SAMPLE]):
        fix = "Give the console's text, saved or pasted, or a bundle. For a model, use `sdkiln inspect`."
        raise failure("log-not-text", "configuration", "This is not a log: it is not text", fix=fix)
    yield from map(str.encode, itertools.chain([start], texts))


def _unpacked(file: "io.BufferedReader[Any]") -> Iterator[bytes]:
    for mark, (unpack, limit) in _PACKINGS.items():
        if file.peek(8).startswith(mark):
            if file.seekable():  # measured first, since the rules take ten times as long as unpacking
                start = file.tell()
                for _ in _chunks(unpack(file), limit):
                    pass
                file.seek(start)
            return _chunks(unpack(file), limit)
    return _chunks(file, LONGEST_LOG)


def _chunks(stream: io.BufferedIOBase, limit: int) -> Iterator[bytes]:
    size, gathered = 0, bytearray()
    try:
        while piece := stream.read1(_CHUNK_BYTES):
            if (size := size + len(piece)) > limit:
                raise LogTooLongError(limit)
            gathered += piece
            if len(gathered) >= _CHUNK_BYTES:
                yield bytes(gathered)
                gathered.clear()
    except _DAMAGE as error:
        if not size:
            title, fix = "The log is damaged, or cannot be read", "Ask for it again."
            raise failure("log-damaged", "configuration", title, f"{error}.", fix) from error
    yield bytes(gathered)


def _is_binary(sample: str) -> bool:
    odd = [each for each in sample if not (each.isprintable() or each.isspace() or each in "\0\a\b\x1b")]
    return len(odd) > max(8, len(sample) / 20)
