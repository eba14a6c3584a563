"""Splits a line of output into its fixed words and the values that may change from one printing to the next."""

import re
import time
from dataclasses import dataclass
from typing import Literal

Kind = Literal["moment", "duration", "rate", "amount", "share", "number", "id"]
VALUE = "#"  # stands for a value among a line's words

_NUMBER = r"\d{1,18}(?:,\d{3}(?!\d))*(?:\.\d+)?"
_TIME_UNIT = r"(?:ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)(?![A-Za-z])"
_TOKEN = re.compile(
    r"(?P<moment>\d{4}[-/.]\d\d[-/.]\d\dT?|\d\d?[/.]\d\d?[/.]\d{4}\b)"
    r"|(?P<uuid>\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b)"
    r"|(?P<clock>(?:\d{1,4}:){1,2}\d\d(?:[.,]\d+)?Z?|(?<=^\[) *\d+\.\d{3,}(?=\]))"
    rf"|(?P<rate>{_NUMBER} ?(?:[A-Za-z]{{0,10}}/(?:s|sec|it)|[kMG]bps)\b)"
    rf"|(?P<duration>(?:{_NUMBER} ?{_TIME_UNIT} ?)+\b)"
    rf"|(?P<amount>{_NUMBER} ?(?:[kKMGT](?:i?[Bb])?|B|bytes)\b)"
    rf"|(?P<share>{_NUMBER}(?: ?%| ?(?:/|of) ?(?P<total>\d{{1,18}})\b(?![./]\d)))"
    rf"|(?P<number>{_NUMBER}\b)"
    r"|(?P<id>\b(?:[A-Za-z]*\d[A-Za-z0-9]*|[a-f]{4,})\b)"
    r"|(?P<word>[^\W\d_]+)"
)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_A_DAY = 86_400


@dataclass(frozen=True)
class Value:
    kind: Kind
    number: float
    letters: str = ""  # of an id: "kernel7" counts on from "kernel6", and "3fa9" does not from "b81c"
    total: int | None = None  # the 50 of "3/50"
    before: str = ""  # the words on either side of it
    after: str = ""


def split_line(line: str) -> tuple[tuple[str, ...], list[Value]]:
    """Returns the line's words in lower case, with `VALUE` in the place of each value, and those values."""
    tokens = list(_TOKEN.finditer(line.replace("_", " ")))
    words = [token[0].lower() if token.lastgroup == "word" else VALUE for token in tokens]
    around = ["", *words, ""]
    values = [
        _value(token, around[place], around[place + 2]) for place, token in enumerate(tokens) if words[place] == VALUE
    ]
    return tuple(words), values


def _value(token: re.Match[str], before: str, after: str) -> Value:
    text = token[0]
    first = float(found[0].replace(",", "")) if (found := re.search(_NUMBER, text)) else 0.0
    kind: Kind
    match token.lastgroup:
        case "id" | "uuid":
            return Value("id", first, re.sub(r"\d+", "", text), before=before, after=after)
        case "share":
            return Value("share", first, total=int(token["total"] or 100), before=before, after=after)
        case "clock":
            parts = reversed(text.rstrip("Z").replace(",", ".").split(":"))
            kind, first = "duration", sum(float(part) * 60**place for place, part in enumerate(parts))
        case "duration":
            pairs = re.findall(rf"({_NUMBER}) ?(ms|[smhd])", text)
            kind, first = "duration", sum(float(part.replace(",", "")) * _SECONDS[unit] for part, unit in pairs)
        case "amount":
            prefix = re.search(r"[KMGT]", text.upper().removesuffix("BYTES"))
            kind, first = "amount", first * 1024 ** " KMGT".index(prefix[0] if prefix else " ")
        case "number":
            is_unix_time = any(abs(first / unit - time.time()) < _A_DAY for unit in (1, 1000))
            kind = "moment" if is_unix_time else "number"
        case other:
            kind = "rate" if other == "rate" else "moment"
    return Value(kind, first, before=before, after=after)
