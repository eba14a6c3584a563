"""Writes a step's samples and progress to the journal, less often once the job has written many."""

import time
from collections.abc import Callable

from sdkiln.jobs.journal import Journal
from sdkiln.jobs.supervision.sample import Sample
from sdkiln.jobs.supervision.watchdog import Verdict

# The first events of each kind are all kept, so that a journal replays exactly. Then they are spaced out.
_KEPT_IN_FULL = {"sample": 2000, "progress": 5000}
_SPACING_SECONDS = 10.0
_LONGEST_LABEL = 100


class Recorder:
    def __init__(self, journal: Journal, now: Callable[[], float] = time.monotonic) -> None:
        self._journal, self._now = journal, now
        self._allowance, self._written = dict(_KEPT_IN_FULL), dict.fromkeys(_KEPT_IN_FULL, 0.0)
        self._unwritten: dict[str, object] | None = None
        self._asking = False

    def sample(self, step: str, sample: Sample, verdict: Verdict, asking: bool, final: bool = False) -> None:
        """Writes a sample if one is due. `asking` is whether the user is being asked what to do."""
        if self._is_due("sample", final or asking != self._asking):
            self._asking = asking
            self._journal.write("sample", step=step, sample=sample, verdict=verdict, asking=asking)

    def progress(self, step: str, fraction: float, label: str) -> None:
        self._unwritten = {"step": step, "fraction": fraction, "label": label[:_LONGEST_LABEL]}

    def write_progress(self, final: bool = False) -> None:
        """Writes the latest progress if it is due. Call it often, or the last report before a silence is held back."""
        if self._unwritten and self._is_due("progress", final):
            self._journal.write("progress", **self._unwritten)
            self._unwritten = None

    def _is_due(self, kind: str, forced: bool) -> bool:
        now = self._now()
        due = forced or self._allowance[kind] > 0 or now - self._written[kind] >= _SPACING_SECONDS
        if due:
            self._allowance[kind] -= 1
            self._written[kind] = now
        return due
