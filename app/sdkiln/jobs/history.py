"""How long steps have taken on this machine, which corrects the guesses for the next ones."""

import contextlib
import statistics
from dataclasses import dataclass, field, replace

from sdkiln.jobs.view import Step
from sdkiln.system.locks import holding
from sdkiln.system.paths import home
from sdkiln_backends.protocol.records import RecordError, read_record, write_record

_MOST_RUNS, _RUNS_CONSULTED = 500, 5
_ALIKE_WITHIN = 4  # a toy model's times say nothing about a full-size one's


@dataclass(frozen=True)
class Run:
    kind: str
    step: str
    guess: float
    seconds: float
    peak_memory: int


@dataclass(frozen=True)
class History:
    version: int = 1
    runs: list[Run] = field(default_factory=list)

    def corrected(self, step: Step) -> Step:
        """By the same step's last runs, or else by how far off the guesses were for steps like it."""
        runs = [run for run in self.runs if run.kind == step.kind]
        if same := [run.seconds for run in runs if (run.step, run.guess) == (step.id, step.seconds)]:
            return replace(step, seconds=statistics.median(same[-_RUNS_CONSULTED:]), measured=True)
        alike = [run for run in runs if step.seconds / _ALIKE_WITHIN < run.guess < step.seconds * _ALIKE_WITHIN]
        ratios = [run.seconds / run.guess for run in alike[-_RUNS_CONSULTED:]]
        return replace(step, seconds=step.seconds * statistics.median(ratios or [1]))


def read_history() -> History:
    with contextlib.suppress(OSError, RecordError):
        return read_record(History, home() / "history.json")
    return History()


def remember(step: Step, seconds: float, peak_memory: int) -> None:
    """`step` holds the uncorrected guess. Failing to note it is no reason to fail a job."""
    with contextlib.suppress(OSError), holding(home() / "history.lock", 1) as alone:
        history = read_history()
        if alone and history.version == History.version:
            runs = [*history.runs, Run(step.kind, step.id, step.seconds, seconds, peak_memory)]
            write_record(home() / "history.json", History(runs=runs[-_MOST_RUNS:]))
