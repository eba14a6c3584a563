"""The trace step: a module on torch's `meta` device becomes an ONNX graph that knows its weights by name only.

The module runs twice, at different shapes, and an axis whose length differs is left free, so one graph serves every
size, batch and prompt length. PyTorch's own exporter takes longer over such a graph than TensorRT takes to build it.
"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor

from ..components._interfaces import INTERFACES, Interface
from ..components._modules import empty_module, weight_name
from ..files.hashing import seal_file
from ..protocol.events import Reporter
from ..protocol.findings import failure
from ..protocol.interface import interface_of
from ..protocol.model import ROLE_TITLES, Network
from ..protocol.shapes import PROMPT_TOKENS, Profile, Shape
from ..protocol.steps import Blueprint, Graphs, Trace
from .operators import SIZED, Operators
from .recording import Call, Recording
from .writer import GraphWriter, Value

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
# Batch, latent height, latent width and chunks. Odd sides take the UNet's path for sizes that it cannot halve evenly.
_TRIALS = ((2, 65, 81, 1), (3, 97, 113, 2))


def trace(request: Trace, reporter: Reporter) -> Graphs:
    warnings.simplefilter("ignore", FutureWarning)
    hashes = {}
    for index, blueprint in enumerate(request.blueprints):
        reporter.progress((1 + index) / (1 + len(request.blueprints)), f"Tracing the {ROLE_TITLES[blueprint.role]}")
        path = Path(blueprint.file_name)
        path.write_bytes(graph_of(blueprint).SerializeToString())
        hashes[path.name] = seal_file(path).sha256
    return Graphs(hashes)


def graph_of(blueprint: Blueprint) -> onnx.ModelProto:
    networks = [_trial_network(blueprint, *trial) for trial in _TRIALS]
    module = INTERFACES[blueprint.role](networks[0], empty_module(networks[0]), _DTYPES[blueprint.precision]).eval()
    try:
        return _Translation(module, networks).model()
    except (NotImplementedError, TypeError, KeyError) as error:
        title = f"The model's {ROLE_TITLES[blueprint.role]} has a layer that SD Kiln cannot export"
        fix = "Choose a model with SD 1.5's or SDXL's own layers, or undo any edits to its config.json."
        raise failure("layer-unsupported", "unsupported-operator", title, f"It uses {error}.", fix) from error


def _trial_network(blueprint: Blueprint, batch: int, height: int, width: int, chunks: int) -> Network:
    scale = blueprint.pixels_per_latent
    shape = {
        "unet": Shape(batch, height * scale, width * scale, chunks * PROMPT_TOKENS),
        "vae_decoder": Shape(1, height * scale, width * scale, None),
    }.get(blueprint.role, Shape(1, None, None, PROMPT_TOKENS))
    return Network(blueprint.family, blueprint.role, blueprint.config, Profile.fixed(shape), scale)


class _Run:
    def __init__(self, module: Interface, network: Network) -> None:
        self.inputs = {
            spec.name: torch.empty(spec.shape, dtype=getattr(torch, spec.dtype), device="meta")
            for spec in interface_of(network)[0]
        }
        with Recording() as recording:
            self.outputs: tuple[Tensor, ...] = module(**self.inputs)
        self.calls: list[Call] = recording.calls


class _Translation:
    def __init__(self, module: Interface, networks: list[Network]) -> None:
        self._module, self._graph = module, GraphWriter()
        self._first, self._second = (_Run(module, network) for network in networks)
        self._parameters = {id(each): weight_name(networks[0], name) for name, each in module.inner.named_parameters()}
        self._values: dict[int, Value] = {}  # by the identity of the first run's tensors, which its calls keep alive

    def model(self) -> onnx.ModelProto:
        for name, tensor in self._first.inputs.items():
            self._values[id(tensor)] = _value(name, tensor, self._second.inputs[name])
            self._graph.add_input(self._values[id(tensor)])
        if [call.name for call in self._first.calls] != [call.name for call in self._second.calls]:
            raise NotImplementedError("other layers at other sizes")
        for first, second in zip(self._first.calls, self._second.calls, strict=True):
            self._translate(first, second)
        for name, tensor in zip(self._module.outputs, self._first.outputs, strict=True):
            self._graph.add_output(name, self._values[id(tensor)])
        return self._graph.model()

    def _translate(self, first: Call, second: Call) -> None:
        results = [_value("", *pair) for pair in zip(first.results, second.results, strict=True)]
        options = {name: self._resolved(value) for name, value in first.options.items()}
        if first.name not in SIZED and _settings(first) != _settings(second):
            raise NotImplementedError(f"{first.name} with a number that depends on the size")
        names = Operators(self._graph, results).translate(first.name, self._resolved(first.arguments), options)
        for name, tensor, result in zip(names, first.results, results, strict=True):
            self._values[id(tensor)] = replace(result, name=name)
            self._graph.learn_axes(self._values[id(tensor)])

    def _resolved(self, argument: Any) -> Any:
        if type(argument) in (list, tuple):
            return type(argument)(map(self._resolved, argument))
        if not isinstance(argument, Tensor):
            return argument
        if not argument.is_meta:
            return _value(self._graph.constant(argument.double().numpy(), argument.dtype), argument, argument)
        if id(argument) not in self._values:
            self._values[id(argument)] = _value(self._parameters[id(argument)], argument, argument)
            self._graph.weight(self._parameters[id(argument)], argument)
        return self._values[id(argument)]


def _value(name: str, first: Tensor, second: Tensor) -> Value:
    return Value(name, first.dtype, tuple(zip(first.shape, second.shape, strict=True)))


def _settings(call: Call) -> list[Any]:
    """The arguments that would be fixed in the graph."""
    return [each for each in (*call.arguments, *call.options.values()) if isinstance(each, (int, float))]
