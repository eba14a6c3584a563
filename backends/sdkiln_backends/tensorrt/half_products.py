"""Does a graph's fp32 matrix products in fp16, since TensorRT-RTX has no fp32 one for the RTX 20 series.

Each row on the left and column on the right is first scaled to a fixed length. No product of two such vectors can pass
fp16's limit, whatever the weights and the picture. The lengths are multiplied back in fp32.
"""

import itertools

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_LENGTH = 128.0  # its square is a quarter of fp16's limit
_CONSTANTS = {
    "length": np.float32(_LENGTH),
    "least": np.float32(1e-15),  # for a row of zeros
    "rows": np.array([-1]),
    "columns": np.array([-2]),
}
_PREFIX = "constant_half_"


def multiply_in_fp16(model: onnx.ModelProto) -> None:
    """Rewrites every MatMul and Gemm of an fp32 graph."""
    graph, nodes, numbers = model.graph, list[onnx.NodeProto](), itertools.count()

    def add(operator: str, *inputs: str, **attributes: object) -> str:
        name = f"half_{operator}_{next(numbers)}"
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))  # type: ignore[arg-type]
        return name

    def scaled(matrix: str, along: str) -> tuple[str, str]:
        length = add("Sqrt", add("ReduceSum", add("Mul", matrix, matrix), _PREFIX + along))
        factor = add("Div", add("Max", length, f"{_PREFIX}least"), f"{_PREFIX}length")
        return add("Cast", add("Div", matrix, factor), to=TensorProto.FLOAT16), factor

    for node in graph.node:
        if node.op_type not in ("MatMul", "Gemm"):
            nodes.append(node)
            continue
        left, right, *bias = node.input
        right = add("Transpose", right, perm=[1, 0]) if node.op_type == "Gemm" else right  # the tracer sets transB
        (rows, row_factors), (columns, column_factors) = scaled(left, "rows"), scaled(right, "columns")
        product = add("Cast", add("MatMul", rows, columns), to=TensorProto.FLOAT)
        result = add("Mul", add("Mul", product, row_factors), column_factors)
        if bias:
            add("Add", result, *bias)
        nodes[-1].output[:] = node.output
    rewritten = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(rewritten.node)
    graph.initializer.extend(numpy_helper.from_array(np.asarray(v), _PREFIX + name) for name, v in _CONSTANTS.items())
