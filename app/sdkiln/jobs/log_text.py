"""A job's logs as numbered lines. They are kept as blocks of bytes, and only the lines in sight are decoded."""

import bisect
import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sdkiln.supervision.output import OutputReader
from sdkiln.supervision.output_progress import COLOUR_CODE
from sdkiln_backends.protocol.units import MIB

HEADING = "\N{BLACK RIGHT-POINTING SMALL TRIANGLE} "
_BLOCK_BYTES = 64 * 1024
_MOST_BYTES = 256 * MIB
_LONGEST_LINE = 2000


@dataclass(frozen=True)
class LogText:
    """It never changes, so one thread can draw it while another reads on."""

    blocks: tuple[bytes, ...] = ()  # each ends with a newline
    ends: tuple[int, ...] = ()  # how many lines there are up to the end of each block

    @classmethod
    def of(cls, blocks: list[bytes]) -> "LogText":
        return cls(tuple(blocks), tuple(itertools.accumulate(block.count(b"\n") for block in blocks)))

    def __len__(self) -> int:
        return self.ends[-1] if self.ends else 0

    def line(self, number: int) -> str:
        """As a terminal would show it."""
        block = bisect.bisect_right(self.ends, number)
        raw = _split(self.blocks[block])[number - (self.ends[block - 1] if block else 0)]
        last_drawn = raw.rstrip(b"\r").rpartition(b"\r")[2][:_LONGEST_LINE]
        return COLOUR_CODE.sub("", last_drawn.decode(errors="replace")).expandtabs(4)


@dataclass
class LogSearch:
    """The lines that hold some text, in any case. Blocks that it has seen are not searched again."""

    text: str
    _found: dict[bytes, bytes] = field(default_factory=dict)
    _latest: tuple[LogText, LogText] = (LogText(), LogText())

    def within(self, log: LogText) -> LogText:
        if log is not self._latest[0]:
            known = self._found
            self._found = {block: known[block] if block in known else self._in(block) for block in log.blocks}
            self._latest = log, LogText.of([found for block in log.blocks if (found := self._found[block])])
        return self._latest[1]

    def _in(self, block: bytes) -> bytes:
        wanted, text = self.text.casefold(), COLOUR_CODE.sub("", block.decode(errors="replace"))
        if wanted not in text.casefold():
            return b""
        return "".join(f"{line}\n" for line in text.split("\n")[:-1] if wanted in line.casefold()).encode()


class LogReader:
    """Reads the logs in a folder as they grow, and never changes them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._logs: dict[str, _Log] = {}
        self._text = LogText()

    def read(self, titles: Mapping[str, str]) -> LogText:
        """`titles` has the steps' by their ids, in order."""
        names = {path.stem for path in self._folder.glob("*.log") if not path.stem.rpartition(".")[2].isdigit()}
        for name in names - self._logs.keys():
            self._logs[name] = _Log(self._folder / f"{name}.log")
        if any([log.read() for log in self._logs.values()]):  # noqa: C419 - each must be read
            places = {step: place for place, step in enumerate(titles)}
            blocks: list[bytes] = []
            for name in sorted(self._logs, key=lambda name: (places.get(_step_of(name), len(places)), name)):
                title = " ".join(titles.get(_step_of(name), name).split()) + " (stderr)" * (name != _step_of(name))
                if own := self._logs[name].blocks():
                    blocks += [f"{HEADING}{title}\n".encode(errors="replace"), *own]
            self._text = LogText.of(blocks)
        return self._text


class _Log:
    def __init__(self, path: Path) -> None:
        self._reader = OutputReader(path)
        self._whole: list[bytes] = []
        self._rest = b""

    def read(self) -> bool:
        grew = False
        for piece in self._reader.new_output(tidy=False):
            grew, data, start = True, self._rest + piece, 0
            while len(data) - start > _BLOCK_BYTES:
                end = data.rfind(b"\n", start, start + _BLOCK_BYTES) + 1
                self._whole.append(data[start:end] if end else data[start : start + _BLOCK_BYTES] + b"\n")
                start = end or start + _BLOCK_BYTES
            self._rest = data[start:]
            if (extra := len(self._whole) - _MOST_BYTES // _BLOCK_BYTES) > 0:  # as on disk, the middle goes
                middle = len(self._whole) // 2
                self._whole[middle : middle + extra + 1] = [f"{HEADING}Lines are left out here\n".encode()]
        return grew

    def blocks(self) -> list[bytes]:
        return [*self._whole, self._rest.removesuffix(b"\n") + b"\n"] if self._rest else self._whole


def _step_of(log_name: str) -> str:
    return log_name.removesuffix("-stderr")


@functools.lru_cache(maxsize=8)
def _split(block: bytes) -> list[bytes]:
    return block.split(b"\n")
