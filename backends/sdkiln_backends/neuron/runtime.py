"""Runs optimum-neuron's parts behind the interface that the sampling loop calls."""

import importlib
import json
import re
from pathlib import Path
from typing import Any

import torch

from ..pipelines.conditioning import size_values
from ..protocol.backend import Arrays, Runtime
from ..protocol.findings import Category, failure
from ..protocol.manifest import Component
from .layout import CPU_PART_NAME

_CAUSES: list[tuple[str, str, Category, str, str]] = [
    (
        r"NEFF version|unsupported.{0,20}NEFF|NEFF.{0,40}(not supported|unsupported|newer)",
        "neuron-compiler-newer",
        "version-mismatch",
        "The engines come from a newer compiler than this machine's Neuron runtime",
        "Update the aws-neuronx-runtime-lib package, or run `sdkiln rebuild` with an older environment (--env).",
    ),
    (
        r"No neuron device",
        "neuron-device-missing",
        "driver",
        "The Neuron runtime finds no device",
        "Check `sdkiln hardware`. In a container, pass --device=/dev/neuron0.",
    ),
    (
        r"alloc\w* DEVICE memory|Allocation Failure",
        "neuron-memory-full",
        "device-memory",
        "The device's memory is full",
        "End other programs that use it, or export a smaller size.",
    ),
    (
        r"NeuronCore\(s\) not available|runtime (cannot|could not) be initialized",
        "neuron-cores-busy",
        "device-busy",
        "The Neuron cores are in use by another program, or cannot be reached",
        "Cores belong to one process, and a pipeline takes both of a chip. End that process (`neuron-ls` names it), "
        "or choose another chip with --device. If none is running, reload the neuron driver.",
    ),
]


class NeuronRuntime(Runtime):
    def __init__(self, export: Path) -> None:
        self._neuronx = importlib.import_module("torch_neuronx")  # without it, torch cannot load the parts
        self._export = export
        self._parts: dict[str, tuple[Component, Any, dict[str, Any]]] = {}
        self.device = "Neuron device"

    def run(self, component: Component, inputs: Arrays) -> Arrays:
        tensors = {name: torch.from_numpy(array.copy()) for name, array in inputs.items()}
        try:  # the UNet loads lazily, so the first call can fail as loading does
            with torch.no_grad():
                outputs = _call(component, *self._part(component), tensors)
        except RuntimeError as error:
            said = str(error).strip()[-600:]
            for pattern, code, category, title, fix in _CAUSES:
                if re.search(pattern, str(error), re.IGNORECASE):
                    raise failure(code, category, title, said, fix) from error
            title, fix = f"The engine of the {component.title} does not run", "Export it again on this machine."
            raise failure("engine-run-failed", "engine-mismatch", title, said, fix) from error
        return {spec.name: tensor.float().numpy() for spec, tensor in zip(component.outputs, outputs, strict=True)}

    def close(self) -> None:
        self._parts.clear()

    def _part(self, component: Component) -> tuple[Any, dict[str, Any]]:
        """Loads the part and its config. One is kept for each role, so further sizes cost no further memory."""
        if component.role not in self._parts or self._parts[component.role][0] != component:
            self._parts.pop(component.role, None)
            path, config = self._export / component.engine, {}
            part = torch.jit.load(path)  # type: ignore[no-untyped-call]
            if component.spec.purpose == "denoise":  # each core takes one half of the guided batch
                part = self._neuronx.DataParallel(part, [0, 1], set_dynamic_batching=False)
                config = json.loads((path.parent / "config.json").read_bytes())
            if path.name == CPU_PART_NAME:
                self.device = "Neuron device and the CPU"
            self._parts[component.role] = component, part, config
        return self._parts[component.role][1:]


def _call(component: Component, part: Any, config: dict[str, Any], inputs: dict[str, torch.Tensor]) -> list[Any]:
    if component.spec.purpose == "decode":
        return [part(inputs["latent"])["sample"]]
    if component.spec.purpose == "encode-picture":
        return list(part(inputs["image"])["latent_parameters"].chunk(2, dim=1))
    if component.spec.purpose == "encode-text":
        outputs = part(inputs["tokens"].long())
        first, *_, last = outputs.values() if isinstance(outputs, dict) else outputs
        # SDXL's encoders end their outputs with every layer's hidden state, of which it reads the last but one.
        hidden = last[-2] if isinstance(last, (tuple, list)) else first
        return [hidden, first][: len(component.outputs)]
    arguments = [inputs["x"], inputs["timesteps"], inputs["context"]]
    if "y" in inputs:  # this UNet embeds the sizes itself
        assert component.size
        sizes = torch.tensor([size_values(component.size)] * len(inputs["y"]), dtype=torch.float32)
        arguments += [inputs["y"][:, : -sizes.shape[1] * config["addition_time_embed_dim"]].contiguous(), sizes]
    return [part(*arguments)[0]]
