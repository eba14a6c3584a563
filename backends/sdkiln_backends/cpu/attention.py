"""Puts ONNX Runtime's own attention kernel in a graph, since it does not find the pattern itself.

The kernel works through the scores in blocks. Held whole, they take 24 GB for SD 1.5 at 768x1152.
"""

import onnx
from onnx import helper, numpy_helper

_DOMAIN = "com.microsoft"


def fuse_attention(model: onnx.ModelProto) -> None:
    graph = model.graph
    maker = {name: node for node in graph.node for name in node.output}
    user = {name: node for node in graph.node for name in node.input}
    constants = {tensor.name: tensor for tensor in graph.initializer}

    def traced_back(name: str, *operators: str) -> onnx.NodeProto | None:
        node = None
        for operator in operators:
            if (node := maker.get(name)) is None or node.op_type != operator:
                return None
            name = node.input[0]
        return node

    for softmax in [node for node in graph.node if node.op_type == "Softmax"]:
        if not (scores := traced_back(softmax.input[0], "MatMul")):
            continue  # a text encoder's, which has a mask and is small
        mixed = user[softmax.output[0]]
        query = traced_back(scores.input[0], "Mul", "Transpose", "Reshape")
        key = traced_back(scores.input[1], "Mul", "Transpose", "Transpose", "Reshape")
        value = traced_back(mixed.input[1], "Transpose", "Reshape")
        joined = user[user[mixed.output[0]].output[0]]
        if query and key and value and joined.op_type == "Reshape":
            heads = int(numpy_helper.to_array(constants[query.input[1]])[2])
            scale = float(numpy_helper.to_array(constants[maker[scores.input[0]].input[1]])) ** 2
            inputs = [node.input[0] for node in (query, key, value)]
            fused = helper.make_node(
                "MultiHeadAttention", inputs, joined.output, domain=_DOMAIN, num_heads=heads, scale=scale
            )
            joined.CopyFrom(fused)
    _drop_unused(graph)
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))


def _drop_unused(graph: onnx.GraphProto) -> None:
    used = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if used.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            used.update(graph.node[index].input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
