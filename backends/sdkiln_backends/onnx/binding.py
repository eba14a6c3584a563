"""Gives a weightless graph the weights of one checkpoint."""

import functools
import json
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ..protocol.costs import CONVERTED_IN_MEMORY
from ..protocol.events import Progress
from ..protocol.steps import SLOTS_NAME, Build, InputRange
from ..weights.reader import WeightReader, map_file

# Where a weightless graph says that its weights are. No such file exists until `save_with_weights`.
WEIGHTS_NAME = "weights.bin"
MODEL_NAME = "model.onnx"
_ALIGNMENT = 64


class BoundGraph:
    def __init__(self, request: Build) -> None:
        assert request.graph
        self.model = onnx.load_model(request.graph, load_external_data=False)
        reader = WeightReader(request.weights, request.title)
        self._wanted = {
            tensor.name: tensor
            for tensor in self.model.graph.initializer
            if tensor.data_location == onnx.TensorProto.EXTERNAL
        }
        self._stored = {name: reader.stored(name, tensor.dims) for name, tensor in self._wanted.items()}
        # LoRAs are merged as each weight is written, so that only one is ever in memory.
        self._merged: dict[str, Callable[[], NDArray[Any]]] = {
            name: functools.partial(reader.read, name, array.shape)
            for name, array in self._stored.items()
            if reader.is_changed(name)
        }

    def in_memory(self, spill: Path, progress: Progress) -> dict[str, NDArray[Any]]:
        """Returns every weight as an array: a view of the user's file where that can be used, else a converted copy.

        Unless they are small, the copies lie in `spill`.
        """
        changed = [
            name
            for name, array in self._stored.items()
            if name in self._merged
            or array.dtype != self._dtype(name)
            or not (array.flags.c_contiguous and array.flags.aligned)
        ]
        arrays = dict(self._stored)
        if sum(arrays[name].size * self._dtype(name).itemsize for name in changed) <= CONVERTED_IN_MEMORY:
            arrays |= {name: np.require(self._values(name), self._dtype(name), ["C", "A"]) for name in changed}
        else:
            offsets = self._write(changed, spill, progress)
            converted = map_file(spill)
            for name, offset in offsets.items():
                arrays[name] = np.frombuffer(converted, self._dtype(name), arrays[name].size, offset)
        return arrays

    def save_with_weights(self, folder: Path, progress: Progress) -> None:
        """Writes MODEL_NAME and WEIGHTS_NAME, an ordinary ONNX model with external data."""
        for name, offset in self._write(self._stored, folder / WEIGHTS_NAME, progress).items():
            for entry in self._wanted[name].external_data:
                if entry.key == "offset":
                    entry.value = str(offset)
        (folder / MODEL_NAME).write_bytes(self.model.SerializeToString())

    def write_slots(self, folder: Path) -> list[str]:
        """Lists the weights in SLOTS_NAME, for an engine that takes them when it loads. Returns their names."""
        shapes = {name: list(tensor.dims) for name, tensor in self._wanted.items()}
        (folder / SLOTS_NAME).write_text(json.dumps(shapes))
        return list(shapes)

    def make_weights_inputs(self) -> None:
        graph = self.model.graph
        for index in reversed(range(len(graph.initializer))):
            if (tensor := graph.initializer[index]).name in self._wanted:
                graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
                del graph.initializer[index]

    def transpose_weights_in_advance(self) -> None:
        """Removes each Transpose of a weight, for a runtime that would otherwise hold both forms in memory."""
        graph = self.model.graph
        uses = Counter(name for node in graph.node for name in node.input)
        for index in reversed(range(len(graph.node))):
            node = graph.node[index]
            if node.op_type == "Transpose" and node.input[0] in self._wanted and uses[node.input[0]] == 1:
                tensor, array = self._wanted.pop(node.input[0]), self._stored.pop(node.input[0])
                axes = list(node.attribute[0].ints) if node.attribute else None
                array = array.transpose(axes)
                if merge := self._merged.pop(tensor.name, None):
                    self._merged[node.output[0]] = functools.partial(_transposed, merge, axes)
                tensor.name, tensor.dims[:] = node.output[0], array.shape
                self._wanted[tensor.name], self._stored[tensor.name] = tensor, array
                del graph.node[index]

    @property
    def is_fp32(self) -> bool:
        return all(tensor.data_type == onnx.TensorProto.FLOAT for tensor in self._wanted.values())

    def fix_axes(self, ranges: dict[str, InputRange]) -> None:
        """Sets the length of each input axis that never varies, so that the builder can count on it."""
        for declared in self.model.graph.input:
            wanted = ranges[declared.name]
            for axis, least, most in zip(declared.type.tensor_type.shape.dim, wanted.min, wanted.max, strict=True):
                if least == most:
                    axis.dim_value = least

    def _values(self, name: str) -> NDArray[Any]:
        return self._merged[name]() if name in self._merged else self._stored[name]

    def _dtype(self, name: str) -> np.dtype[Any]:
        return onnx.helper.tensor_dtype_to_np_dtype(self._wanted[name].data_type)

    def _write(self, names: Iterable[str], path: Path, progress: Progress) -> dict[str, int]:
        """Writes these weights to `path`, holding one in memory at a time. Returns the offset of each."""
        offsets = dict.fromkeys(names, 0)
        total, done = sum(self._stored[name].size for name in offsets), 0
        with path.open("wb") as file:
            for name in offsets:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offsets[name] = file.tell()
                file.write(np.ascontiguousarray(self._values(name), self._dtype(name)).view(np.uint8).data)
                done += self._stored[name].size
                progress(done / total, "Writing the weights")
        return offsets


def _transposed(read: Callable[[], NDArray[Any]], axes: list[int] | None) -> NDArray[Any]:
    return read().transpose(axes)
