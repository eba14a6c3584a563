"""Reads a log however it was saved or sent, a block at a time."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, cast

from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.units import GIB, bytes_text

LONGEST_LOG = 2 * GIB
_BLOCK_BYTES, _OVERLAP = 256 * 1024, 1024
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], object]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
_SAFETENSORS_MARK = b'\0\0\0\0{"'  # its header is text
_NOT_TEXT = re.compile(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")
# The escape character, and what pasting or JSON makes of it.
_COLOUR_CODES = {
    start: re.compile(re.escape(start) + rb"[0-9;?]*[A-Za-z]")
    for start in (b"\x1b[", b"^[[", "←[".encode(), "␛[".encode(), rb"\u001b[", rb"\x1b[")
}
_TYPOGRAPHY = {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\xa0": " ", "\ufeff": ""}
_QUOTING = re.compile(rb"\n>[> ]*")
_MAIL_WIDTHS = range(60, 101)


@dataclass(frozen=True)
class Block:
    text: bytes  # a progress bar's carriage returns are still in it
    first_line: int
    quoted: bool
    last: bool

    def views(self) -> list[bytes]:
        """Returns the forms of the text that patterns are matched against. Each has the same offsets as `text`."""
        plain = self.text.replace(b"\r", b"\n") + (b"\n\0" if self.last else b"")  # a NUL marks the log's end
        return [plain, _unwrapped(plain)] if self.quoted and self.first_line == 1 else [plain]


def decoded_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yields the log decompressed, with UTF-16 and UTF-32 as UTF-8. A damaged archive yields what it can."""
    buffered = io.BufferedReader(cast(io.RawIOBase, stream), _BLOCK_BYTES)
    unpack = next((opener for mark, opener in _UNPACKERS.items() if buffered.peek(8).startswith(mark)), None)
    chunks = _chunks(cast(io.BufferedIOBase, unpack(buffered)) if unpack else buffered)
    first = next(chunks, b"")
    encoding = _wide_encoding(first)
    is_binary = not encoding and len(_NOT_TEXT.findall(first[:4096])) > max(8, len(first[:4096]) / 20)
    if is_binary or first[4:10] == _SAFETENSORS_MARK:
        fix = "Give the console's text, saved or pasted, or a bundle. For a model, use `sdkiln inspect`."
        raise failure("log-not-text", "configuration", "This is not a log: it is not text", fix=fix)
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
    yield decoder.decode(first).encode() if decoder else first
    for chunk in chunks:
        yield decoder.decode(chunk).encode() if decoder else chunk


def refuse_if_too_long(size: int) -> None:
    if size > LONGEST_LOG:
        title, fix = f"The log is over {bytes_text(LONGEST_LOG)}", "Give only the part from the run that failed."
        raise failure("log-too-long", "configuration", title, fix=fix)


def blocks(chunks: Iterable[bytes]) -> Iterator[Block]:
    line, only_returns = 1, True
    for raw, last in _whole_lines(chunks):
        text = without_decoration(raw)
        only_returns = only_returns and b"\n" not in text
        if only_returns:  # its lines end in carriage returns alone
            text = text.replace(b"\r", b"\n")
        quoted = text.startswith(b">") or b"\n>" in text
        text = _QUOTING.sub(b"\n", b"\n" + text)[1:] if quoted else text
        yield Block(text, line, quoted, last)
        line += text.count(b"\n")


def without_decoration(raw: bytes) -> bytes:
    text = raw.replace(b"\0", b"").replace(b"\r\n", b"\n")
    for start, code in _COLOUR_CODES.items():
        if start[:1] in text and start in text:
            text = code.sub(b"", text)
    if not text.isascii():
        for fancy, plain in _TYPOGRAPHY.items():
            text = text.replace(fancy.encode(), plain.encode())
    return text


def as_text(data: bytes) -> str:
    """Decodes UTF-8, or else cp1252: a Windows console's code page is the usual source of other bytes."""
    text = data.decode(errors="replace")
    return data.decode("cp1252", "replace") if "\ufffd" in text and text.replace("\ufffd", "").isascii() else text


def _chunks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    size, gathered = 0, bytearray()
    try:
        while piece := stream.read1(_BLOCK_BYTES):
            refuse_if_too_long(size := size + len(piece))
            gathered += piece
            if len(gathered) >= _BLOCK_BYTES:
                yield bytes(gathered)
                gathered.clear()
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if not size:
            title, fix = "The log is damaged, or cannot be read", "Ask for it again."
            raise failure("log-damaged", "configuration", title, f"{error}.", fix) from error
    yield bytes(gathered)


def _wide_encoding(start: bytes) -> str | None:
    if marked := next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None):
        return marked
    even, odd = start[:2000:2].count(0), start[1:2000:2].count(0)
    if max(even, odd) > len(start[:2000]) / 4 > 8 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Regroups chunks into blocks of whole lines, and flags the last, which always holds the log's final lines."""
    held = b""
    for chunk in chunks:
        held += chunk
        if len(held) < _BLOCK_BYTES:
            continue
        if cut := held.rfind(b"\n", 0, -_OVERLAP) + 1:
            yield held[:cut], False
            held = held[cut:]
        else:  # an endless line: the overlap keeps a message at the cut whole
            yield held, False
            held = held[-_OVERLAP:]
    yield held, True


def _unwrapped(text: bytes) -> bytes:
    """Joins the lines that a mail program broke: those on which the next word would not have fitted."""
    lines = text.split(b"\n")
    width = max((len(line) for line in lines if b" " in line.strip() and len(line) <= _MAIL_WIDTHS[-1]), default=0)
    if width not in _MAIL_WIDTHS:
        return text
    joined = bytearray()
    for line, following in zip(lines, [*lines[1:], b""], strict=True):
        was_wrapped = following.strip(b"\0") and len(line) + 1 + len(following.partition(b" ")[0]) > width
        joined += line + (b" " if was_wrapped else b"\n")
    return bytes(joined[:-1])
