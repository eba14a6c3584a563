"""Recognises log lines that look alarming but are harmless."""

import functools

from sdkiln.support.diagnosis.rules import all_rules
from sdkiln.support.diagnosis.scanner import Scanner


def is_harmless(line: str) -> bool:
    """Judges one line alone, in microseconds. Only the whole log can tell whether something fatal followed."""
    return bool(_scanner().present(line.encode(errors="replace")))


@functools.cache
def _scanner() -> Scanner:
    return Scanner(pattern for rule in all_rules() if rule.role == "harmless" for pattern in rule.match)
