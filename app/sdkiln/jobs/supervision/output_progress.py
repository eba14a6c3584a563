"""Finds progress in the output of a command that knows nothing of our events."""

import re
from collections import deque
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from sdkiln.jobs.supervision.output_values import VALUE, Value, split_line

COLOUR_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_MOST_REMEMBERED, _MOST_LINES, _LONGEST_LINE, _LONGEST_LABEL = 2000, 12, 300, 100
_MOVES_REMEMBERED = 32
_FEW_RETRIES = 100  # a loop with no more than these will soon give up by itself


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A line that only says that the program is there, and one that says that it waits.
_HEARTBEAT = _words("heartbeat heartbeats hb beat alive keepalive ping pong tick healthcheck")
_WAITING = _HEARTBEAT | _words("wait waiting still idle sleeping pending polling")
# What a number counts, told by the word beside it.
_RETRIES = _words("attempt attempts retry retries retrying try poll seq")
_TIME = _words("t time elapsed uptime ts timestamp")
_GAUGE = _words("cpu gpu mem memory ram vram rss load util utilization usage temp temperature power fan free")
_WORK = _words("step epoch iteration iter layer batch tactic node pass")


class _News(IntEnum):
    NONE = 0
    UNCLEAR = 1
    PROGRESS = 2


@dataclass
class _Trend:
    """How the value at one place in a repeated line has moved."""

    last: Value
    rises: deque[bool] = field(default_factory=lambda: deque(maxlen=_MOVES_REMEMBERED))
    ever_rose: bool = False

    def news(self, value: Value, words: frozenset[str]) -> _News:
        last, self.last = self.last, value
        if value.kind == "moment" or (value.number, value.letters) == (last.number, last.letters):
            return _News.NONE
        is_gauge = value.before in _GAUGE or value.after in _GAUGE
        is_another_id, rose = value.letters != last.letters, value.number > last.number
        self.rises.extend((True, False) if is_another_id else (rose,))
        self.ever_rose |= rose
        if is_another_id or self._jitters():
            return _News.NONE if is_gauge or words & _HEARTBEAT else _News.UNCLEAR
        if is_gauge or value.kind == "rate":
            return _News.UNCLEAR
        if not rose:  # a countdown that starts again and again is a retry loop's
            return _News.PROGRESS if len(self.rises) > 1 and not self.ever_rose else _News.UNCLEAR
        return _news_in_a_rise(value, words)

    def _jitters(self) -> bool:
        """Whether it goes both ways. A counter that starts again for each new bar does not count."""
        against = min(self.rises.count(True), self.rises.count(False))
        return against > max(1, len(self.rises) / 4)


def _news_in_a_rise(value: Value, words: frozenset[str]) -> _News:
    if value.kind == "duration" or (value.kind == "number" and value.before in _TIME):
        return _News.NONE
    numbers_the_beat = value.before in _HEARTBEAT and not value.after.isalpha()  # not "heartbeat: 12 files done"
    if (value.before in _RETRIES or numbers_the_beat) and value.kind != "amount":
        return _News.UNCLEAR if value.total and value.total <= _FEW_RETRIES else _News.NONE
    if value.kind in ("share", "amount") or value.before in _WORK:
        return _News.PROGRESS
    return _News.PROGRESS if value.number.is_integer() and not words & _WAITING else _News.UNCLEAR


class OutputProgress:
    """A line is progress if its words are new, or if a number in it counts steadily up or down.

    Dots, spinners, and a heartbeat with only the time, an id or a gauge in it are not. What could be either is unclear.
    """

    def __init__(self) -> None:
        self._trends: dict[tuple[str, ...], list[_Trend]] = {}
        self._wordings: dict[frozenset[str], None] = {}
        self.was_unclear = False  # of the output that `latest` last read

    def latest(self, tail: bytes, new_bytes: int) -> str | None:
        """The newest line of progress among the last few that the new bytes at the end of `tail` touch."""
        start = max(tail.rfind(end, 0, max(0, len(tail) - new_bytes)) for end in (b"\n", b"\r")) + 1
        text = COLOUR_CODE.sub("", tail[start:].decode(errors="replace"))
        *lines, unfinished = re.split(r"[\r\n\b]", text)
        if re.search(r"\d", unfinished):  # a bar never ends its line
            lines.append(unfinished)
        read = [(line, self._news(line[-_LONGEST_LINE:])) for line in list(filter(None, lines))[-_MOST_LINES:]]
        self.was_unclear = any(news == _News.UNCLEAR for _, news in read)
        progress = [line for line, news in read if news == _News.PROGRESS]
        return " ".join(progress[-1].split())[-_LONGEST_LABEL:] if progress else None

    def _news(self, line: str) -> _News:
        form, values = split_line(line)
        words = frozenset(word for word in form if len(word) > 1)
        if (trends := self._trends.get(form)) is not None:
            news = [trend.news(value, words) for trend, value in zip(trends, values, strict=True)]
            return max(news, default=_News.NONE)
        is_new, is_a_variant = words not in self._wordings, self._has_a_word_for_an_id(form)
        _remember(self._trends, form, list(map(_Trend, values)))
        _remember(self._wordings, words, None)
        if is_a_variant:
            return _News.NONE if words & _HEARTBEAT else _News.UNCLEAR
        if is_new and words and not (words & _HEARTBEAT and self._beats() > 1):
            return _News.PROGRESS
        if is_new and any(value.kind == "share" for value in values):
            return _News.PROGRESS
        return _News.UNCLEAR if words or values else _News.NONE

    def _has_a_word_for_an_id(self, form: tuple[str, ...]) -> bool:
        """Whether this is a known line whose random id happens to have no digit this time."""
        for place in range(len(form)):
            trends = self._trends.get((*form[:place], VALUE, *form[place + 1 :]))
            if form[place] != VALUE and trends and trends[form[:place].count(VALUE)].last.kind == "id":
                return True
        return False

    def _beats(self) -> int:
        return sum(bool(words & _HEARTBEAT) for words in self._wordings)


def _remember(known: dict[Any, Any], key: object, value: object) -> None:
    known[key] = value
    if len(known) > _MOST_REMEMBERED:
        del known[next(iter(known))]
