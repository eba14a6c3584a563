"""SD Kiln's own time in a denoising step, around engines that take none: `python -m benchmarks.step_time EXPORT`."""

import itertools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from sdkiln.environments.targets import backend_path
from sdkiln_backends.pipelines.engines import Engines
from sdkiln_backends.pipelines.generate import draw
from sdkiln_backends.protocol.backend import Arrays, Runtime
from sdkiln_backends.protocol.drawing import PictureSettings
from sdkiln_backends.protocol.events import Reporter
from sdkiln_backends.protocol.manifest import Component, read_manifest
from sdkiln_backends.protocol.samplers import SAMPLERS

_STEPS = 50


class NoEngines(Runtime):
    """Gives the same noise each time. Copies to and from a device count as the engine's time."""

    device = "none"

    def __init__(self) -> None:
        self._outputs: dict[str, Arrays] = {}

    def run(self, component: Component, inputs: Arrays) -> Arrays:
        if component.name not in self._outputs:
            noise, specs = np.random.default_rng(0).standard_normal, component.tensors_at(component.shape_of(inputs))[1]
            self._outputs[component.name] = {spec.name: noise(spec.shape, np.float32) for spec in specs}
        return self._outputs[component.name]

    def close(self) -> None:
        self._outputs.clear()


def step_seconds(export: Path, sampler: str | None) -> float:
    """The median time of a step, with its progress reported as in a job."""
    manifest, times = read_manifest(export), []
    engines = Engines(export, backend_path(manifest.target.backend), NoEngines)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, Path(folder, "events").open("wb") as events:
        reporter = Reporter(events)

        def progress(fraction: float, label: str) -> None:
            times.append(time.perf_counter())
            reporter.progress(fraction, label)

        settings = PictureSettings("a portrait", None, 1, _STEPS, 7, manifest.sizes[0], sampler)
        draw(engines, settings, Path(folder, "picture.png"), progress, reporter.finding)
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(times[1:]))


if __name__ == "__main__":
    print(json.dumps({sampler or "its own": step_seconds(Path(sys.argv[1]), sampler) for sampler in (None, *SAMPLERS)}))
