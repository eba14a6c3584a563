"""One engine in ONNX Runtime. A swappable one has its weights as inputs, which lie in the user's own files."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from ..protocol.backend import Arrays
from ..protocol.manifest import Component, ModelWeights
from ..weights.reader import WeightReader
from ..weights.slots import Origins, changed_slots, origins_of, read_slots


class Session:
    def __init__(self, export: Path, component: Component) -> None:
        self.component, self._path = component, export / component.engine
        self._slots = read_slots(export, component) if component.slots else {}
        self._origins: Origins = {}
        self._arrays: dict[str, Any] = {}
        self._types: dict[str, int] = {}  # ONNX's, of the weights that the session takes
        self._weights: dict[str, Any] = {}
        self._session = None if component.slots else _open(self._path)

    def take_weights(self, model: ModelWeights) -> None:
        weights = model.parts[self.component.role]
        wanted, held, self._origins = origins_of(weights, model), self._origins, {}
        reader = WeightReader(weights, self.component.title)
        for name in changed_slots(self._slots, held, wanted):
            array = self._arrays[name] = np.require(reader.read(name, self._slots[name]), requirements=["C", "A"])
            self._weights[name] = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, _onnx_type(array))
        types = {name: _onnx_type(array) for name, array in self._arrays.items()}
        if types != self._types:
            self._session, self._types = _open(_taking(types, self._path)), types
        self._origins = wanted

    def run(self, inputs: Arrays) -> Arrays:
        assert self._session
        names = [output.name for output in self.component.outputs]
        return dict(zip(names, self._session.run(names, {**inputs, **self._weights}), strict=True))


def _onnx_type(array: Any) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(array.dtype)


def _taking(types: dict[str, int], path: Path) -> bytes:
    """The graph, changed to take each weight in the type that it is stored in and widen it just before its use."""
    model = onnx.load_model_from_string(path.read_bytes())
    graph, widened = model.graph, {}
    for declared in graph.input:
        if types.get(declared.name, onnx.TensorProto.FLOAT) != onnx.TensorProto.FLOAT:
            declared.type.tensor_type.elem_type, widened[declared.name] = types[declared.name], f"{declared.name}/fp32"
    for node in graph.node:
        node.input[:] = [widened.get(name, name) for name in node.input]
    graph.node.extend(
        onnx.helper.make_node("Cast", [name], [wide], to=onnx.TensorProto.FLOAT) for name, wide in widened.items()
    )
    return bytes(model.SerializeToString())


def _open(model: Path | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = False  # each session's arena would keep its peak for good
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
