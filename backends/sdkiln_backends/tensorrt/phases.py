"""Turns TensorRT's build phases into one fraction."""

import threading
from typing import Any

from ..protocol.events import Progress

# Where each long phase lies in a build's time. The phases nest, but their step counts say nothing of time: the
# first four of the six top-level steps take a moment. A phase that is not here still counts as a sign of progress.
_CLASSIC_SPANS = {
    "Optimizing graph": (0.0, 0.05),
    "Timing graph nodes": (0.05, 0.55),
    "Timing tensor reformats": (0.55, 0.6),
    "Determining refit engines": (0.6, 0.65),
}
# TensorRT-RTX times nothing, and does most of its work in silence, once this phase has begun.
_RTX_SPANS = {"Optimizing graph": (0.0, 0.02), "Determining refit engines": (0.03, 0.7)}
_REACHED_AFTER = {"Computing profile costs": 0.8, "Building engine": 0.9}


def progress_monitor(trt: Any, progress: Progress) -> Any:
    spans = _RTX_SPANS if hasattr(trt, "ComputeCapability") else _CLASSIC_SPANS
    steps: dict[str, int] = {}
    furthest, lock = 0.0, threading.Lock()  # TensorRT calls from several threads

    def report(phase: str, share_done: float, at_least: float = 0.0) -> None:
        nonlocal furthest
        start, end = spans.get(phase, (0.0, 0.0))
        with lock:
            furthest = max(furthest, at_least, start + (end - start) * min(1.0, share_done))
            progress(furthest, phase)

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            steps[phase_name] = max(1, num_steps)
            report(phase_name, 0)

        def step_complete(self, phase_name: str, step: int) -> bool:
            report(phase_name, (step + 1) / steps.get(phase_name, 1))
            return True  # anything else cancels the build

        def phase_finish(self, phase_name: str) -> None:
            report(phase_name, 1, _REACHED_AFTER.get(phase_name, 0.0))

    return Monitor()
