"""A job as its journal tells it. The terminal and the window both draw this."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sdkiln_backends.protocol.check import Check, Picture
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.records import Json, from_json

State = Literal["queued", "running", "finished", "failed", "cancelled", "interrupted"]
StepState = Literal["waiting", "running", "done", "reused", "failed"]
_STATE_TEXTS: dict[State, str] = {
    "queued": "Waiting for its turn",
    "running": "Starting the next step",
    "finished": "Finished",
    "failed": "Failed",
    "cancelled": "Cancelled. Finished steps are kept.",
    "interrupted": "Interrupted",
}


@dataclass(frozen=True)
class Step:
    id: str
    title: str
    seconds: float  # expected


@dataclass(frozen=True)
class Result:
    export: Path | None = None
    check: Check | None = None
    picture: Picture | None = None


@dataclass
class StepView:
    step: Step
    state: StepState = "waiting"
    fraction: float = 0.0
    label: str = ""
    started: float | None = None
    seconds: float | None = None

    @property
    def seconds_left(self) -> float:
        return self.step.seconds * (1 - self.fraction) if self.state in ("waiting", "running") else 0.0


@dataclass
class JobView:
    state: State = "queued"
    steps: dict[str, StepView] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    result: Result = field(default_factory=Result)
    overall: float = 0.0

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def current(self) -> StepView | None:
        return next((step for step in self.steps.values() if step.state == "running"), None)

    @property
    def activity(self) -> str:
        if step := self.current:
            return ": ".join(filter(None, (step.step.title, step.label)))
        return _STATE_TEXTS[self.state]

    def apply(self, event: Json) -> None:
        """Events that it does not know, or that make no sense, change nothing."""
        with contextlib.suppress(KeyError, TypeError, ValueError):
            self._apply(event)

    def _apply(self, event: Json) -> None:
        match event["type"]:
            case "queued":  # also the start of each further attempt
                self.state, self.steps, self.findings, self.result, self.overall = "queued", {}, [], Result(), 0.0
            case "started":
                self.state = "running"
            case "plan":
                self._plan([from_json(Step, step) for step in event["steps"]])
            case "step-started":
                step = self.steps[event["step"]]
                step.state, step.started = "running", float(event["time"])
            case "progress":
                step = self.steps[event["step"]]
                self._advance(step, float(event["fraction"]))
                step.label = str(event["label"])
            case "step-ended":
                step = self.steps[event["step"]]
                if event["state"] == "done":
                    self._advance(step, 1.0)
                step.state, step.seconds = event["state"], event.get("seconds")
            case "finding":
                self.findings.append(from_json(Finding, event["finding"]))
            case "ended":
                self.result, self.state = from_json(Result, event["result"]), event["state"]
                self.overall = 1.0 if self.state == "finished" else self.overall

    def _plan(self, steps: list[Step]) -> None:
        """A new plan replaces the steps that still wait."""
        self.steps = {key: step for key, step in self.steps.items() if step.state != "waiting"}
        for step in steps:
            self.steps.setdefault(step.id, StepView(step))

    def _advance(self, step: StepView, fraction: float) -> None:
        """Work done takes its share of what is left of the bar, so a new plan never moves the bar back."""
        left = sum(other.seconds_left for other in self.steps.values())
        if step.fraction < fraction <= 1 and left > 0:
            gained = step.step.seconds * (fraction - step.fraction) / left
            self.overall = min(0.99, self.overall + (0.99 - self.overall) * gained)
            step.fraction = fraction
