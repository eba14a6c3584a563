"""Puts stable stand-ins in place of private things. What is learnt in one file is masked in all."""

import contextlib
import hmac
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import PureWindowsPath
from typing import Any

from sdkiln.jobs.supervision.output_progress import COLOUR_CODE
from sdkiln.support.bundles.ordinary_words import is_everyday_word, is_log_word
from sdkiln.support.bundles.private_text import Kind, Span, private_spans
from sdkiln.system.paths import home
from sdkiln.system.secret_text import SECRET_NAME, spellings_of
from sdkiln_backends.protocol.records import strings_in
from sdkiln_backends.protocol.spec import specs

# These names identify nobody, and masking them everywhere would ruin the log.
_COMMON_NAMES = re.compile(
    r"(?i)root|users?|admin|ubuntu|ec2-user|runner|docker|default|public|shared|localhost|host|tests?|build|python\d*"
    r"|home|data|te?mp|linux|windows|cuda|torch|tensorrt|neuron|sdkiln|self|main|name|true|false|none|error|memory"
)
_COMMON_MODELS = re.compile(
    r"(?i)(?:model|models|practice|engine|graph|weights|export|exports|checkpoints?|out|output|sd15|sdxl|torch|optimum"
    rf"|(?:{'|'.join(specs())})(?:xl)?|vae|clip2?|(?:diffusion_)?pytorch_model)(?:\.(?:opt|fp16))?"
)
_MODEL_SUFFIX = re.compile(r"(?i)\.(?:safetensors|ckpt|gguf|pth?|bin|onnx|engine|trt|plan)$")
_REMEMBERED: tuple[Kind, ...] = ("USER", "HOST", "MODEL", "SECRET", "PROMPT", "FILE")
_QUOTES_A_PROMPT = ("prompt-cut",)  # the findings whose evidence does, as the tokenizer spells it
_SHORTEST: dict[Kind, int] = {"SECRET": 6, "MODEL": 4, "PROMPT": 8}  # to be remembered from a log; otherwise 3
_MOST_FROM_LOGS, _LONGEST_REMEMBERED = 400, 20_000
_STANDS_ALONE = 8  # a shorter name is masked only as a whole word
_PIECE = 12
# Our own words, which the viewer needs and which hold nothing of the user's.
_STRUCTURAL = frozenset(("type", "state", "step", "id", "code", "category", "severity", "condition", "status", "kind"))
_OWN_WORD = re.compile(r"[a-z][a-z0-9_-]{0,40}")


class Masker:
    def __init__(self, key: bytes, versions: Iterable[str] = ()) -> None:
        self._key = key
        self._versions = {version.partition("+")[0] for version in versions}
        self._known: dict[str, tuple[Kind, str]] = {}  # each spelling, with its kind and original value
        self._pieces: dict[str, tuple[str, int]] = {}  # fragments of long values, which a title may cut short
        self._spans: dict[str, list[Span]] = {}
        self._from_logs = 0

    def learn(self, kind: Kind, value: str) -> None:
        value = _plain(value).strip()
        if kind == "MODEL":
            self._learn_model(value)
        elif len(value) >= 3 and not _is_common(kind, value):
            self._remember(kind, value, value)
            if kind == "HOST" and not value[0].isdigit() and "." in value:
                self.learn(kind, value.partition(".")[0])
            elif kind == "USER" and " " in value:
                for part in filter(str.istitle, value.split()):
                    self.learn(kind, part)
            elif kind == "FILE" and (name := PureWindowsPath(value).name) != value and not is_everyday_word(name):
                self.learn(kind, name)

    def study(self, value: Any) -> None:
        """Learns the private names in `value`. Study everything before masking anything."""
        for text in strings_in(value):
            for span in self._looks_private(text := _plain(text)):
                found = text[span.start : span.end]
                is_new = span.kind in _REMEMBERED and _folded(found) not in self._known
                if is_new and len(found) >= _SHORTEST.get(span.kind, 3) and self._from_logs < _MOST_FROM_LOGS:
                    self._from_logs += 1
                    self._learn_from_log(span.kind, found)

    def mask(self, value: Any) -> Any:
        """Returns a masked copy of text or JSON data."""
        if isinstance(value, dict):
            if value.get("code") in _QUOTES_A_PROMPT:
                value = value | {"evidence": self._stand_in("PROMPT", _plain(str(value.get("evidence"))))}
            return {self._mask_key(key): self._mask_item(key, item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mask(item) for item in value]
        return self._mask_text(value) if isinstance(value, str) else value

    def _mask_key(self, key: str) -> str:
        """Masks a JSON key that may be a file name. Simple words are the format's own keys, and stay."""
        return key if re.fullmatch(r"[\w-]+", key) else self._mask_text(key)

    def _mask_item(self, key: str, item: Any) -> Any:
        if isinstance(item, str) and item and re.search(rf"(?i){SECRET_NAME}$", key) and item not in self._versions:
            return self._stand_in("SECRET", _plain(item).strip())
        if key.endswith(("driver", "runtime")) and re.fullmatch(r"\d{1,2}(\.\d+){3}", str(item)):
            return item  # AWS's releases look like IP addresses
        if isinstance(item, str) and item and "prompt" in key:
            return self._stand_in("PROMPT", _plain(item).strip())
        return item if key in _STRUCTURAL and isinstance(item, str) and _OWN_WORD.fullmatch(item) else self.mask(item)

    def _learn_from_log(self, kind: Kind, value: str) -> None:
        """An everyday word, as in download.example.com or last.ckpt, is masked only where it looks private."""
        if kind == "HOST" and is_everyday_word(value.partition(".")[0]) and "." in value:
            self._remember(kind, value, value)
        elif kind not in ("USER", "HOST") and is_everyday_word(value):
            return
        elif kind in ("SECRET", "PROMPT"):
            self._remember(kind, value, value, in_pieces=False)
        else:
            self.learn(kind, value)

    def _learn_model(self, value: str) -> None:
        name = _MODEL_SUFFIX.sub("", PureWindowsPath(value).name)
        if _COMMON_MODELS.fullmatch(name) and name == _MODEL_SUFFIX.sub("", value):
            return
        whole = _MODEL_SUFFIX.sub("", value)
        # As it is given, as the hub's cache spells it, and as an export's folder does.
        for spelling in (whole, whole.replace("/", "--"), name, re.sub(r"\W+", "-", name)[:40].strip("-")):
            if len(spelling) >= 3 and not (_COMMON_MODELS.fullmatch(spelling) or _is_common("MODEL", spelling)):
                self._remember("MODEL", spelling, name)

    def _remember(self, kind: Kind, value: str, identity: str, in_pieces: bool = True) -> None:
        value = value[:_LONGEST_REMEMBERED]
        for spelling in spellings_of(value):
            self._known.setdefault(_folded(spelling), (kind, identity))
        if in_pieces and kind in ("PROMPT", "SECRET"):
            for whole in {_folded(value), _folded(" ".join(value.split()))}:
                for start in range(0, min(len(whole), 1500) - _PIECE + 1, _PIECE // 2):
                    self._pieces.setdefault(whole[start : start + _PIECE], (whole, start))

    def _mask_text(self, text: str) -> str:
        text = _plain(text)
        found = [(span, text[span.start : span.end]) for span in self._looks_private(text)]
        found[:0] = self._known_in(_folded(text))
        parts, reached = [], 0
        for span, identity in sorted(found, key=lambda each: (each[0].start, -each[0].end)):
            if span.start >= reached:
                parts += [text[reached : span.start], self._stand_in(span.kind, identity)]
            reached = max(reached, span.end)
        return "".join([*parts, text[reached:]])

    def _looks_private(self, text: str) -> list[Span]:
        if text not in self._spans:
            self._spans[text] = [
                span
                for span in private_spans(text, self._versions)
                if span.kind != "MODEL" or not _COMMON_MODELS.fullmatch(text[span.start : span.end])
            ]
        return self._spans[text]

    def _known_in(self, folded: str) -> Iterator[tuple[Span, str]]:
        for spelling, (kind, identity) in self._known.items():
            for start in _occurrences(spelling, folded) if spelling in folded else ():
                end = start + len(spelling)
                joined = folded[start - 1 : start].isalpha() or folded[end : end + 1].isalpha()
                if not joined or len(spelling) >= _STANDS_ALONE or not spelling.isascii():
                    yield Span(start, end, kind), identity
        for piece, (whole, offset) in self._pieces.items():
            for start in _occurrences(piece, folded) if piece in folded else ():
                before = _common_prefix_length(folded[max(0, start - offset) : start][::-1], whole[:offset][::-1])
                after = _common_prefix_length(folded[start : start + len(whole)], whole[offset:])
                kind, identity = self._known[whole]
                if before + after >= min(len(whole), 18):
                    yield Span(start - before, start + after, kind), identity
        for end in _occurrences("…", folded) if len(folded) < 2000 else ():  # where a title was cut
            for spelling, (kind, identity) in self._known.items():
                sizes = range(60, 2, -1) if folded[end - 3 : end] in spelling else ()
                if size := next((size for size in sizes if folded.endswith(spelling[:size], 0, end)), 0):
                    yield Span(end - len(spelling[:size]), end, kind), identity

    def _stand_in(self, kind: Kind, identity: str) -> str:
        return f"{kind}_{hmac.new(self._key, _folded(identity).encode(), 'sha256').hexdigest()[:6]}"


def masking_key() -> bytes:
    """This machine's secret key. It gives a name one stand-in in all bundles, from which it cannot be guessed."""
    path, fresh = home() / "support" / "masking.key", secrets.token_bytes(32)
    with contextlib.suppress(OSError):
        if len(kept := path.read_bytes()) == len(fresh):
            return kept
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_bytes(fresh)
    return fresh


def _is_common(kind: Kind, name: str) -> bool:
    return bool(_COMMON_NAMES.fullmatch(name)) or (kind not in ("SECRET", "PROMPT") and is_log_word(name))


def _plain(text: str) -> str:
    """Removes invalid characters, and colour codes, which could split a secret."""
    return COLOUR_CODE.sub("", text if text.isascii() else text.encode(errors="replace").decode())


def _folded(text: str) -> str:
    """Lower-cases the text without changing its length, so that offsets still apply."""
    return text.replace("İ", "i").lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}")


def _occurrences(part: str, text: str) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + len(part))


def _common_prefix_length(one: str, other: str) -> int:
    if one.startswith(other):
        return len(other)
    return next((index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), len(one))
