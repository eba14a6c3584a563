"""A double of TensorRT's network. Its layers are the nodes of the ONNX graph that was parsed."""

import math
from types import SimpleNamespace

from onnx import TensorProto

from tests.doubles.gpu import MisuseError
from tests.doubles.trt_types import DataType, Weights

DATA_TYPES = {TensorProto.FLOAT: DataType.FLOAT, TensorProto.FLOAT16: DataType.HALF, TensorProto.INT32: DataType.INT32}
ONNX_TYPES = {ours: theirs for theirs, ours in DATA_TYPES.items()}


class Layer:
    def __init__(self, node):
        self._node = node

    @property
    def num_inputs(self):
        return len(self._node.input)

    def get_input(self, index):
        return SimpleNamespace(name=self._node.input[index]) if self._node.input[index] else None

    def set_input(self, index, tensor):
        self._node.input[index] = tensor.name


class ClassicNetwork:
    def __init__(self, settings):
        self._settings, self._model = settings, None
        self._read_weights = lambda: None
        self._refittable = {}  # the tensor in the graph, by the weights' name

    def mark_weights_refittable(self, name):
        self._refittable[name] = name
        return any(tensor.name == name for tensor in self._model.graph.initializer)

    def _has_placeholders(self):
        return False


class RtxNetwork(ClassicNetwork):
    def __init__(self, settings):
        super().__init__(settings)
        self._constants = {}  # the name of each one's tensor, by the identity of its weights

    @property
    def num_layers(self):
        return len(self._model.graph.node)

    @property
    def num_inputs(self):
        return len(self._model.graph.input)

    def get_layer(self, index):
        return Layer(self._model.graph.node[index])

    def get_input(self, index):
        value = self._model.graph.input[index]
        shape = tuple(side.dim_value or -1 for side in value.type.tensor_type.shape.dim)
        return SimpleNamespace(name=value.name, shape=shape, dtype=DATA_TYPES[value.type.tensor_type.elem_type])

    def add_constant(self, shape, weights):
        if weights._address or weights.size != math.prod(shape):
            raise MisuseError("only null placeholders of the constant's own size are doubled")
        name, own = f"placeholder_{len(self._constants)}", Weights(weights.dtype, 0, weights.size)
        self._constants[own] = name
        self._model.graph.initializer.add(name=name, data_type=ONNX_TYPES[weights.dtype], dims=shape)
        return SimpleNamespace(weights=own, get_output=lambda index: SimpleNamespace(name=name))

    def set_weights_name(self, weights, name):
        """Like the real one, it knows only the layer's own weights, and not the null ones that it was given."""
        if weights not in self._constants or name in self._refittable:
            return False
        self._refittable[name] = self._constants[weights]
        return True

    def remove_tensor(self, tensor):
        graph = self._model.graph
        if not any(tensor.name in node.input for node in graph.node):  # otherwise it only warns
            graph.input.remove(next(value for value in graph.input if value.name == tensor.name))

    def _has_placeholders(self):
        return bool(self._constants)
