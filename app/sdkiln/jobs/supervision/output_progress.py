"""Finds progress in the output of a command that knows nothing of our events."""

import re

COLOUR_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_COUNTER = re.compile(
    r"(?i)(?<![\d/.])(\d{1,12}(?:\.\d+)?)(?:\s?%|\s?(?:/|of)\s?\d+(?![\d/]))"
    r"|\b(?:step|epoch|iteration|iter|layer|batch|tactic|node|pass)\W{0,3}(\d{1,12})"
)
_MOST_REMEMBERED, _MOST_LINES, _LONGEST_LABEL = 2000, 5, 100


class OutputProgress:
    """A line is progress if its words are new, or if it counts further than before ("3/50", "40%", "step 7").

    So dots, spinners, and a heartbeat whose only news is the time are not.
    """

    def __init__(self) -> None:
        self._furthest: dict[str, float] = {}

    def latest(self, tail: bytes, new_bytes: int) -> str | None:
        """The newest line of progress among the last few that the new bytes at the end of `tail` touch."""
        start = max(tail.rfind(end, 0, max(0, len(tail) - new_bytes)) for end in (b"\n", b"\r")) + 1
        text = COLOUR_CODE.sub("", tail[start:].decode(errors="replace"))
        *lines, unfinished = re.split(r"[\r\n]", text)
        # A bar never ends its line, but a timer that adds words to one would always look new.
        if _COUNTER.search(unfinished):
            lines.append(unfinished)
        progress = [line for line in list(filter(None, lines))[-_MOST_LINES:] if self._is_progress(line[-300:])]
        return " ".join(progress[-1].split())[-_LONGEST_LABEL:] if progress else None

    def _is_progress(self, line: str) -> bool:
        words = " ".join(re.findall(r"[^\W\d_]{2,}", line))
        counter = _COUNTER.search(line)
        if not (words or counter):
            return False
        reached, before = float(counter[1] or counter[2]) if counter else 0.0, self._furthest.pop(words, -1.0)
        # A counter that starts again from nothing is a new bar with the same words.
        self._furthest[words] = reached if reached <= 1 else max(reached, before)
        if len(self._furthest) > _MOST_REMEMBERED:
            del self._furthest[next(iter(self._furthest))]
        return reached > before
