"""Replaces a parsed network's weight inputs with constants that have no values, as TensorRT-RTX 1.7 allows.

Left as inputs, they would keep the builder from fusing the layers that use them.
"""

import math
from collections.abc import Collection
from typing import Any


def make_placeholders(trt: Any, network: Any, names: Collection[str]) -> bool:
    """Returns False if TensorRT refuses one."""
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    inputs = [tensor for tensor in map(network.get_input, range(network.num_inputs)) if tensor.name in names]
    constants = {}
    for tensor in inputs:
        constant = network.add_constant(tensor.shape, trt.Weights(tensor.dtype, 0, math.prod(tensor.shape)))
        # Weights are known by their address, so it takes the layer's own, which is unique, and not our null one.
        if constant is None or not network.set_weights_name(constant.weights, tensor.name):
            return False
        constants[tensor.name] = constant.get_output(0)
    for layer in layers:
        for index in range(layer.num_inputs):
            if (tensor := layer.get_input(index)) is not None and tensor.name in constants:
                layer.set_input(index, constants[tensor.name])
    for tensor in inputs:
        network.remove_tensor(tensor)
    return len(constants) == len(names)
