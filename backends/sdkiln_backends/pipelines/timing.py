"""Times a picture over several runs, and a change of weights."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace

from ..protocol.check import Picture
from ..protocol.drawing import PictureSettings
from ..protocol.events import Progress, share
from ..protocol.manifest import ModelWeights
from .engines import Engines

_WARMING_SHARE = 0.2
_WARMING_STEPS, _ENOUGH_RUNS, _ENOUGH_SECONDS = 3, 5, 20
_LEAST_SECONDS = 3  # memory is sampled from outside, about once a second


def timed_runs(
    draw: Callable[[PictureSettings, Progress], Picture], settings: PictureSettings, progress: Progress
) -> tuple[Picture, int]:
    """Warms the engines up, then draws repeatedly. Returns a picture with the median times, and the number of runs."""
    draw(replace(settings, steps=_WARMING_STEPS), lambda fraction, _: progress(fraction * _WARMING_SHARE, "Warming up"))
    runs: list[Picture] = []
    started = time.monotonic()

    def done(pictures: float) -> float:
        spent = time.monotonic() - started
        by_count = min(pictures / _ENOUGH_RUNS, spent / _LEAST_SECONDS)
        return min(1, pictures, max(by_count, spent / _ENOUGH_SECONDS))

    def report(fraction: float, label: str) -> None:
        share(progress, _WARMING_SHARE, 1)(done(len(runs) + fraction), f"Picture {len(runs) + 1}: {label}")

    while done(len(runs)) < 1:
        runs.append(draw(settings, report))
    seconds = statistics.median(run.seconds for run in runs)
    speed = statistics.median(run.steps_per_second for run in runs)
    return replace(runs[-1], seconds=round(seconds, 3), steps_per_second=round(speed, 3)), len(runs)


def timed_swap(engines: Engines, other: ModelWeights, progress: Progress) -> float:
    """The seconds that the loaded engines take to change to other weights."""
    progress(1, "Changing the weights")
    started = time.perf_counter()
    engines.use(other)
    return round(time.perf_counter() - started, 3)
