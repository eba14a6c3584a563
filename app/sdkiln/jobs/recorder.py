"""Writes a step's samples and progress to the journal, more thinly as the job grows old."""

import time
from collections.abc import Callable

from sdkiln.jobs.journal import Journal
from sdkiln.supervision.sample import Sample
from sdkiln.supervision.watchdog import Verdict

_YOUNG_SECONDS = 600
# The least time between two events of a kind, in a young job and in an old one.
_SPACING = {"sample": (0.9, 5.0), "progress": (0.1, 5.0)}
_LONGEST_LABEL = 100


class Recorder:
    def __init__(self, journal: Journal, now: Callable[[], float] = time.monotonic) -> None:
        self._journal, self._now, self._started = journal, now, now()
        self._written = dict.fromkeys(_SPACING, float("-inf"))
        self._unwritten: dict[str, object] | None = None
        self._asking = False

    def sample(self, step: str, sample: Sample, verdict: Verdict, asking: bool, final: bool = False) -> None:
        """`asking` is whether the user is being asked what to do."""
        if self._is_due("sample", final or asking != self._asking):
            self._asking = asking
            self._journal.write("sample", step=step, sample=sample, verdict=verdict, asking=asking)

    def progress(self, step: str, fraction: float, label: str) -> None:
        self._unwritten = {"step": step, "fraction": fraction, "label": label[:_LONGEST_LABEL]}

    def write_progress(self, final: bool = False) -> None:
        """The latest, if it is due. Call it often, so that the last word before a silence is not held back."""
        if self._unwritten and self._is_due("progress", final):
            self._journal.write("progress", **self._unwritten)
            self._unwritten = None

    def _is_due(self, kind: str, forced: bool) -> bool:
        now = self._now()
        due = forced or now - self._written[kind] >= _SPACING[kind][now - self._started > _YOUNG_SECONDS]
        if due:
            self._written[kind] = now
        return due
