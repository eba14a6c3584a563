"""Cuts a log into blocks of whole lines, without what a terminal or a mail program added."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_BLOCK_BYTES, _OVERLAP = 256 * 1024, 1024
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
