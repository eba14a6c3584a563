"""Builds an ONNX graph node by node, and keeps track of which axes vary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from .binding import WEIGHTS_NAME

# Later opsets bring an Attention operator that TensorRT parses and then cannot build in fp32 or for the VAE.
_OPSET = 20
_IR_VERSION = 10  # TensorRT 10.1 knows no later one
ONNX_TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
    torch.bool: TensorProto.BOOL,
}

Axis = tuple[int, ...]  # its length in each trial run


def varies(axis: Axis) -> bool:
    return len(set(axis)) > 1


@dataclass(frozen=True)
class Value:
    name: str
    dtype: torch.dtype
    axes: tuple[Axis, ...]


class GraphWriter:
    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="graph")
        self._constants: dict[bytes, str] = {}
        self._first_seen: dict[Axis, tuple[str, int]] = {}
        self._lengths: dict[Axis, str] = {}
        self._axis_names: dict[Axis, str] = {}

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.nodes(operator, inputs, 1, **attributes)[0]

    def nodes(self, operator: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        name = f"{operator}_{len(self._graph.node)}"
        outputs = [f"{name}.{index}" for index in range(count)]
        self._graph.node.append(helper.make_node(operator, inputs, outputs, name, **attributes))
        return outputs

    def constant(self, values: Any, dtype: torch.dtype = torch.int64) -> str:
        tensor = numpy_helper.from_array(np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(ONNX_TYPES[dtype])))
        if (key := tensor.SerializeToString()) not in self._constants:
            tensor.name = self._constants[key] = f"constant_{len(self._constants)}"
            self._graph.initializer.append(tensor)
        return self._constants[key]

    def weight(self, name: str, parameter: torch.Tensor) -> None:
        tensor = self._graph.initializer.add(name=name, data_type=ONNX_TYPES[parameter.dtype], dims=parameter.shape)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": WEIGHTS_NAME, "offset": 0, "length": parameter.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))

    def learn_axes(self, value: Value) -> None:
        for index, axis in enumerate(value.axes):
            self._first_seen.setdefault(axis, (value.name, index))

    def knows(self, axis: Axis) -> bool:
        return not varies(axis) or axis in self._first_seen

    def lengths(self, axes: Sequence[Axis]) -> str:
        """Adds a tensor of these axes' lengths. A varying one is read at run time from the first tensor that had it."""
        if not any(map(varies, axes)):
            return self.constant([axis[0] for axis in axes])
        return self.node("Concat", *map(self._length, axes), axis=0)

    def add_input(self, value: Value) -> None:
        self.learn_axes(value)
        self._graph.input.append(self._declared(value.name, value))

    def add_output(self, name: str, value: Value) -> None:
        self._graph.node.append(helper.make_node("Identity", [value.name], [name], name))
        self._graph.output.append(self._declared(name, value))

    def model(self) -> onnx.ModelProto:
        return helper.make_model(self._graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)

    def _length(self, axis: Axis) -> str:
        if not varies(axis):
            return self.constant([axis[0]])
        if axis not in self._first_seen:
            raise NotImplementedError("a length that is worked out from the size")
        if axis not in self._lengths:
            name, index = self._first_seen[axis]
            self._lengths[axis] = self.node("Shape", name, start=index, end=index + 1)
        return self._lengths[axis]

    def _declared(self, name: str, value: Value) -> onnx.ValueInfoProto:
        """Declares an input or output. Equal axes share a name, which lets TensorRT drop broadcasts."""
        shape = [
            self._axis_names.setdefault(axis, f"{name}_{index}") if varies(axis) else axis[0]
            for index, axis in enumerate(value.axes)
        ]
        return helper.make_tensor_value_info(name, ONNX_TYPES[value.dtype], shape)
