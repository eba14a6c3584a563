"""The time and memory that past steps took on this machine, which correct the estimates for the next ones."""

import contextlib
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from sdkiln.jobs.view import Step
from sdkiln.system.locks import holding
from sdkiln.system.paths import home
from sdkiln_backends.protocol.records import RecordError, read_record, write_record

_MOST_RUNS, _RUNS_CONSULTED = 500, 5
_ALIKE_WITHIN = 4  # a toy model's figures say nothing about a full-size one's
_AMOUNTS = ("memory_bytes", "disk_bytes", "device_memory_bytes")


@dataclass(frozen=True)
class CostedStep(Step):
    memory_bytes: int = 0
    disk_bytes: int = 0  # bytes left on disk afterwards
    scratch_bytes: int = 0  # extra disk, needed only while it runs
    device_memory_bytes: int = 0
    rough: bool = False  # based on public reports alone


AnyStep = TypeVar("AnyStep", bound=Step)


def transfer_seconds(size: int) -> float:
    """A first guess at the time that so many bytes take over a network."""
    return 1 + size / 20e6


@dataclass(frozen=True)
class Run:
    kind: str
    step: str
    guess: float
    seconds: float
    peak_memory: int
    amounts: dict[str, list[int]] = field(default_factory=dict)  # each as guessed, and as measured


@dataclass(frozen=True)
class History:
    version: int = 1
    runs: list[Run] = field(default_factory=list)

    def corrected(self, step: AnyStep) -> AnyStep:
        """Corrects a step's estimates by its own last runs, or else by how far off they were for similar steps."""
        runs = [run for run in self.runs if run.kind == step.kind]
        same = [run for run in runs if (run.step, run.guess) == (step.id, step.seconds)]
        if same:  # not scaled, since a watched command has no guess to scale
            seconds = statistics.median(run.seconds for run in same[-_RUNS_CONSULTED:])
        else:
            seconds = _scaled(step.seconds, [(run.guess, run.seconds) for run in runs])
        changes: dict[str, object] = {"seconds": seconds, "measured": bool(same)}
        if isinstance(step, CostedStep):
            # Sizes scale with a model's part, but say little about another part's.
            kin = same or [run for run in runs if run.step.split("-")[:2] == step.id.split("-")[:2]]
            for name in _AMOUNTS:
                pairs = [(run.amounts[name][0], run.amounts[name][-1]) for run in kin if run.amounts.get(name)]
                changes[name] = round(_scaled(getattr(step, name), pairs))
            changes["rough"] = step.rough and not same
        return replace(step, **changes)  # type: ignore[arg-type]


def _scaled(guess: float, past: Sequence[tuple[float, float]]) -> float:
    ratios = [actual / then for then, actual in past if guess / _ALIKE_WITHIN < then < guess * _ALIKE_WITHIN]
    return guess * statistics.median(ratios[-_RUNS_CONSULTED:] or [1])


def read_history() -> History:
    with contextlib.suppress(OSError, RecordError):
        return read_record(History, home() / "history.json")
    return History()


def remember(step: Step, seconds: float, memory: int, disk: int = 0, device_memory: int = 0) -> None:
    """Records a step's run beside its uncorrected guess; 0 means not measured. A failure to save it is ignored."""
    measured = zip(_AMOUNTS, (memory, disk, device_memory), strict=True)
    amounts = {name: [getattr(step, name), value] for name, value in measured if value and getattr(step, name, 0)}
    with contextlib.suppress(OSError), holding(home() / "history.lock", 1) as alone:
        history = read_history()
        if alone and history.version == History.version:
            runs = [*history.runs, Run(step.kind, step.id, step.seconds, seconds, memory, amounts)]
            write_record(home() / "history.json", History(runs=runs[-_MOST_RUNS:]))
