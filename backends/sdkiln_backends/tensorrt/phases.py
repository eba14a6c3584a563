"""Turns TensorRT's nested build phases into one fraction."""

import threading
from dataclasses import dataclass
from typing import Any

from ..protocol.events import Progress

# The first four of the six top-level steps take moments, so steps are bent towards time.
_BACK_LOADING = 5


@dataclass
class _Phase:
    start: float
    width: float
    steps: int
    done: int = 0

    @property
    def position(self) -> float:
        return self.start + self.width * min(1, self.done / self.steps)


class PhaseTracker:
    """A phase fills the current step of its parent. Names and counts vary by release, so none is assumed."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._phases: dict[str, _Phase] = {}
        self._furthest = 0.0
        self._lock = threading.Lock()

    def start(self, name: str, parent_name: str | None, steps: int) -> None:
        with self._lock:
            parent = self._phases.get(parent_name or "")
            if parent:
                width = parent.width / parent.steps if parent.done < parent.steps else 0.0
                self._phases[name] = _Phase(parent.position, width, max(1, steps))
            else:
                self._phases[name] = _Phase(0.0, 0.0 if self._phases else 1.0, max(1, steps))
            self._report(name)

    def step(self, name: str, index: int) -> None:
        with self._lock:
            if name in self._phases:
                self._phases[name].done = index + 1
                self._report(name)

    def finish(self, name: str) -> None:
        with self._lock:
            self._phases.pop(name, None)

    def _report(self, name: str) -> None:
        self._furthest = max(self._furthest, self._phases[name].position)
        self._progress(min(1.0, self._furthest), name)


def progress_monitor(trt: Any, progress: Progress) -> Any:
    tracker = PhaseTracker(lambda fraction, label: progress(fraction**_BACK_LOADING, label))

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            tracker.start(phase_name, parent_phase, num_steps)

        def step_complete(self, phase_name: str, step: int) -> bool:
            tracker.step(phase_name, step)
            return True  # anything else cancels the build

        def phase_finish(self, phase_name: str) -> None:
            tracker.finish(phase_name)

    return Monitor()
