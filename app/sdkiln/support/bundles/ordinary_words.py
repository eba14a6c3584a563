"""Words that may be someone's name for something, but that a log needs in their ordinary sense."""

import functools
import json
import re

from sdkiln.support.diagnosis.rules import all_rules
from sdkiln_resources import CLIP_VOCABULARY


def is_log_word(word: str) -> bool:
    """Whether failures are told with this word, as they are with "memory" and "download". Few names are among these."""
    return word.lower() in _words_of_rules()


def is_everyday_word(word: str) -> bool:
    """Whether this is a common word of any kind. That includes many people's names."""
    return is_log_word(word) or f"{word.lower()}</w>" in _clip_tokens()


@functools.cache
def _words_of_rules() -> frozenset[str]:
    texts = (text for rule in all_rules() for text in (rule.title, rule.fix, *rule.match))
    return frozenset(re.findall(r"\b[a-z]{3,}\b", " ".join(texts).lower()))


@functools.cache
def _clip_tokens() -> frozenset[str]:
    """CLIP has a token of its own for each of some 30,000 words, which saves shipping a dictionary."""
    return frozenset(json.loads((CLIP_VOCABULARY / "vocab.json").read_bytes()))
