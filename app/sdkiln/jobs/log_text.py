"""A job's logs as numbered lines. Only an index of blocks is kept, and the lines in sight are read from the files."""

import bisect
import contextlib
import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from sdkiln.jobs.supervision.output import segments_of
from sdkiln.jobs.supervision.output_progress import COLOUR_CODE
from sdkiln_backends.protocol.sharing import read_range

HEADING = "\N{BLACK RIGHT-POINTING SMALL TRIANGLE} "
_BLOCK_BYTES = 64 * 1024
_LONGEST_LINE = 2000


@dataclass(frozen=True, slots=True)
class _Span:
    file: Path
    start: int
    length: int

    def read(self) -> bytes:
        with contextlib.suppress(OSError):
            return read_range(self.file, self.start, self.length)
        return b""  # the middle of an endless log has just been dropped


@dataclass(frozen=True, eq=False, slots=True)
class _Block:
    """A run of whole lines, read from its spans, or else a heading. `wanted` keeps only the lines that contain it."""

    count: int
    spans: tuple[_Span, ...] = ()
    heading: str = ""
    wanted: str = ""

    def lines(self) -> list[str]:
        text = self.heading or b"".join(span.read() for span in self.spans).decode(errors="replace")
        text = COLOUR_CODE.sub("", text).removesuffix("\n")
        if self.wanted not in text.casefold():
            return []
        return [line for line in text.split("\n") if self.wanted in line.casefold()]


@dataclass(frozen=True)
class LogText:
    """An immutable index of a log's lines, so one thread can draw it while another reads on."""

    blocks: tuple[_Block, ...] = ()
    ends: tuple[int, ...] = ()  # how many lines there are up to the end of each block

    @classmethod
    def of(cls, blocks: list[_Block]) -> "LogText":
        return cls(tuple(blocks), tuple(itertools.accumulate(block.count for block in blocks)))

    def __len__(self) -> int:
        return self.ends[-1] if self.ends else 0

    def line(self, number: int) -> str:
        """One line as a terminal would show it: only the text after its last carriage return."""
        block = bisect.bisect_right(self.ends, number)
        lines, index = _recent_lines(self.blocks[block]), number - (self.ends[block - 1] if block else 0)
        raw = lines[index] if index < len(lines) else ""
        return raw.rstrip("\r").rpartition("\r")[2][:_LONGEST_LINE].expandtabs(4)


@dataclass
class LogSearch:
    """Filters a log to the lines that contain some text, in any case. No block is searched twice."""

    text: str
    _found: dict[_Block, _Block] = field(default_factory=dict)
    _latest: tuple[LogText, LogText] = (LogText(), LogText())

    def within(self, log: LogText) -> LogText:
        if log is not self._latest[0]:
            self._found = {block: self._found.get(block) or self._in(block) for block in log.blocks}
            self._latest = log, LogText.of([found for found in self._found.values() if found.count])
        return self._latest[1]

    def _in(self, block: _Block) -> _Block:
        narrowed = replace(block, wanted=self.text.casefold())
        return replace(narrowed, count=len(narrowed.lines()))


class LogReader:
    """Reads the logs in a folder as they grow, and never changes them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._logs: dict[str, _Log] = {}
        self._text = LogText()

    def read(self, titles: Mapping[str, str]) -> LogText:
        """Reads what is new and returns the whole text. `titles` maps the steps' ids to their titles, in order."""
        names = {path.stem for path in self._folder.glob("*.log") if not path.stem.rpartition(".")[2].isdigit()}
        for name in names - self._logs.keys():
            self._logs[name] = _Log(self._folder / f"{name}.log")
        if any([log.read() for log in self._logs.values()]):  # noqa: C419 - each must be read
            places = {step: place for place, step in enumerate(titles)}
            blocks: list[_Block] = []
            for name in sorted(self._logs, key=lambda name: (places.get(_step_of(name), len(places)), name)):
                title = " ".join(titles.get(_step_of(name), name).split())
                if own := self._logs[name].blocks():
                    blocks += [_heading(title if name == _step_of(name) else f"{title} (stderr)"), *own]
            self._text = LogText.of(blocks)
        return self._text


class _Log:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._sizes: dict[Path, int] = {}  # how much of each file has been read
        self._whole: list[_Block] = []
        self._rest, self._rest_spans = b"", list[_Span]()

    def read(self) -> bool:
        files, before = segments_of(self._path), dict(self._sizes)
        if dropped := self._sizes.keys() - files:
            self._leave_out(dropped)
        for path in files:
            with contextlib.suppress(OSError), path.open("rb") as file:
                file.seek(self._sizes.get(path, 0))
                while piece := file.read(_BLOCK_BYTES):
                    self._sizes[path] = file.tell()
                    self._take(piece, _Span(path, file.tell() - len(piece), len(piece)))
        return self._sizes != before

    def blocks(self) -> list[_Block]:
        return [*self._whole, _block(self._rest, self._rest_spans)] if self._rest else self._whole

    def _take(self, piece: bytes, span: _Span) -> None:
        spans = self._rest_spans
        if spans and spans[-1].file == span.file:
            span = replace(spans[-1], length=spans.pop().length + span.length)
        spans.append(span)
        self._rest += piece
        while len(self._rest) > _BLOCK_BYTES:
            end = self._rest.rfind(b"\n", 0, _BLOCK_BYTES) + 1 or _BLOCK_BYTES
            taken, self._rest_spans = _cut(self._rest_spans, end)
            self._whole.append(_block(self._rest[:end], taken))
            self._rest = self._rest[end:]

    def _leave_out(self, dropped: set[Path]) -> None:
        def is_gone(block: _Block) -> bool:
            return all(span.file in dropped for span in block.spans)

        runs, gap = itertools.groupby(self._whole, is_gone), "Lines are left out here"
        self._whole = [block for gone, run in runs for block in ([_heading(gap)] if gone else run)]
        self._sizes = {path: size for path, size in self._sizes.items() if path not in dropped}


def _cut(spans: list[_Span], at: int) -> tuple[list[_Span], list[_Span]]:
    before, after = [], []
    for span in spans:
        taken = max(0, min(at, span.length))
        if taken:
            before.append(replace(span, length=taken))
        if taken < span.length:
            after.append(_Span(span.file, span.start + taken, span.length - taken))
        at -= span.length
    return before, after


def _block(data: bytes, spans: list[_Span]) -> _Block:
    return _Block(data.removesuffix(b"\n").count(b"\n") + 1, tuple(spans))


def _heading(title: str) -> _Block:
    return _Block(1, heading=f"{HEADING}{title}".encode(errors="replace").decode())


def _step_of(log_name: str) -> str:
    return log_name.removesuffix("-stderr")


_recent_lines = functools.lru_cache(maxsize=64)(_Block.lines)
