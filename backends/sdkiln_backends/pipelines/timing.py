"""The same picture from an export's engines and from PyTorch, through one sampling loop, so that speeds compare."""

import contextlib
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..components._interfaces import INTERFACES, Interface
from ..components._modules import empty_module, weight_name
from ..protocol.backend import Arrays
from ..protocol.drawing import Drawn, PictureOrder, Source, TimeEngines, TimePyTorch
from ..protocol.events import Progress, Reporter, share
from ..protocol.findings import Finding, failure
from ..protocol.manifest import Component, read_manifest
from ..weights.reader import WeightReader
from .engines import Engines, NotFiniteError
from .generate import draw_order

_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
_LOADING_SHARE, _WARMING_SHARE = 0.1, 0.2
_WARMING_STEPS, _ENOUGH_RUNS, _ENOUGH_SECONDS = 3, 5, 20
_LEAST_SECONDS = 3  # memory is sampled from outside, about once a second


def time_engines(request: TimeEngines, reporter: Reporter) -> Drawn:
    with contextlib.closing(Engines(request.export, request.backends)) as engines:
        return (_repeat if request.repeated else draw_order)(
            engines, request.order, reporter.progress, reporter.finding
        )


def time_pytorch(request: TimePyTorch, reporter: Reporter) -> Drawn:
    device = torch.device("cuda" if request.use_cuda and torch.cuda.is_available() else "cpu")
    try:
        modules = _Modules(request.export, request.sources, device, share(reporter.progress, 0, _LOADING_SHARE))
        draw = _repeat if request.repeated else draw_order
        drawn = draw(modules, request.order, share(reporter.progress, _LOADING_SHARE, 1), reporter.finding)
    except torch.OutOfMemoryError as error:
        title, fix = (
            "PyTorch ran out of GPU memory",
            "Close other programs that use the GPU, or compare a smaller size.",
        )
        raise failure("device-out-of-memory", "device-memory", title, str(error)[:300], fix) from error
    return drawn if device.type == "cuda" else replace(drawn, precision="fp32")


def _repeat(engines: Engines, order: PictureOrder, progress: Progress, warn: Callable[[Finding], None]) -> Drawn:
    """A short picture first loads every part and compiles its kernels."""
    short = replace(order, settings=replace(order.settings, steps=_WARMING_STEPS))
    draw_order(engines, short, lambda fraction, _: progress(fraction * _WARMING_SHARE, "Warming up"), lambda _: None)
    runs: list[Drawn] = []
    started = time.monotonic()

    def done(pictures: float) -> float:
        spent = time.monotonic() - started
        by_count = min(pictures / _ENOUGH_RUNS, spent / _LEAST_SECONDS)
        return min(1, pictures, max(by_count, spent / _ENOUGH_SECONDS))

    def report(fraction: float, label: str) -> None:
        share(progress, _WARMING_SHARE, 1)(done(len(runs) + fraction), f"Picture {len(runs) + 1}: {label}")

    while done(len(runs)) < 1:
        runs.append(draw_order(engines, order, report, warn))
    seconds = statistics.median(run.picture.seconds for run in runs)
    speed = statistics.median(run.picture.steps_per_second for run in runs)
    picture = replace(runs[-1].picture, seconds=round(seconds, 3), steps_per_second=round(speed, 3))
    return replace(runs[-1], picture=picture, runs=len(runs))


class _Modules(Engines):
    """PyTorch's modules in the engines' place: on a GPU in the engines' own precisions, on a CPU in fp32."""

    def __init__(self, export: Path, sources: list[Source], device: torch.device, progress: Progress) -> None:
        self.export, self.manifest, self._device = export, read_manifest(export), device
        precisions = {part.role: part.precision for part in self.manifest.components}
        self._modules: dict[str, Interface] = {}
        for index, source in enumerate(sources):
            dtype = _TYPES[precisions[source.network.role]] if device.type == "cuda" else torch.float32
            own = share(progress, index / len(sources), (index + 1) / len(sources))
            self._modules[source.network.role] = _load(source, device, dtype, own)

    @property
    def device(self) -> str:
        return torch.cuda.get_device_name(self._device) if self._device.type == "cuda" else "CPU"

    def run(self, component: Component, inputs: Arrays) -> Mapping[str, NDArray[Any]]:
        arrays = {spec.name: np.ascontiguousarray(inputs[spec.name], spec.dtype) for spec in component.inputs}
        module = self._modules[component.role]
        with torch.inference_mode():
            outputs = module(**{name: torch.from_numpy(array).to(self._device) for name, array in arrays.items()})
        results = {name: tensor.cpu().numpy() for name, tensor in zip(module.outputs, outputs, strict=True)}
        if not all(np.isfinite(array).all() for array in results.values()):
            raise NotFiniteError(component)
        return results


def _load(source: Source, device: torch.device, dtype: torch.dtype, progress: Progress) -> Interface:
    network, module = source.network, empty_module(source.network)
    reader, placeholders = WeightReader(source.weights, network.title), dict(module.named_parameters())
    tensors = {}
    for index, (name, placeholder) in enumerate(placeholders.items()):
        stored = reader.read(weight_name(network, name), placeholder.shape)
        tensors[name] = torch.from_numpy(stored.astype(np.float32, order="C")).to(device, dtype)
        progress(index / len(placeholders), f"Loading the {network.title}")
    module.load_state_dict(tensors, assign=True)
    return INTERFACES[network.role](network, module, dtype)
