"""The trace step: a module on torch's `meta` device becomes an ONNX graph that knows its weights by name only."""

import gc
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer

from ..files.hashing import seal_file
from ..protocol.events import Reporter, share
from ..protocol.manifest import TensorSpec
from ..protocol.model import Network
from ..protocol.steps import GRAPH_NAME, Graph, Trace
from .binding import WEIGHTS_NAME
from .interfaces import INTERFACES
from .modules import empty_module, report_layers, weight_name

# Later opsets bring an Attention operator that TensorRT parses and then cannot build in fp32 or for the VAE.
OPSET = 20
_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}


def trace(request: Trace, reporter: Reporter) -> Graph:
    warnings.simplefilter("ignore", FutureWarning)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns of torchvision, which nothing here uses
    gc.set_threshold(100_000)  # tracing makes millions of objects that all stay alive
    network = request.network
    module = INTERFACES[network.role](network, empty_module(network), _DTYPES[request.precision]).eval()
    inputs = module.example_inputs()
    report_layers(module, share(reporter.progress, 0.15, 0.35), "Tracing layers")
    program = torch.export.export(module, tuple(inputs.values()), strict=False)
    reporter.progress(0.4, "Translating to ONNX")
    exported = torch.onnx.export(
        program,
        input_names=list(inputs),
        output_names=list(module.outputs),
        opset_version=OPSET,
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    assert exported
    reporter.progress(0.85, "Folding constants")
    model = exported.model
    _name_weights(model, network)
    _simplify(model)
    path = Path(GRAPH_NAME)
    path.write_bytes(ir.to_proto(model).SerializeToString())
    return Graph(seal_file(path).sha256, _specs(model.graph.inputs), _specs(model.graph.outputs))


def _name_weights(model: ir.Model, network: Network) -> None:
    for value in list(model.graph.initializers.values()):
        tensor = value.const_value
        if tensor is not None and value.name and value.name.startswith("inner."):
            value.name = weight_name(network, value.name.removeprefix("inner."))
            value.const_value = ir.ExternalTensor(
                WEIGHTS_NAME, 0, tensor.nbytes, tensor.dtype, shape=ir.Shape(tensor.shape.numpy()), name=value.name
            )


def _simplify(model: ir.Model) -> None:
    def unless_it_reads_a_weight(node: ir.Node) -> bool | None:
        reads = any(value and isinstance(value.const_value, ir.ExternalTensor) for value in node.inputs)
        return False if reads else None

    # TensorRT refuses the exporter's sequence operators, which folding removes.
    optimizer.fold_constants(model, should_fold=unless_it_reads_a_weight)
    # Once more with every type known, which clears the exporter's casts out of attention and the norms.
    passes.ShapeInferencePass()(model)
    optimizer.fold_constants(model, should_fold=unless_it_reads_a_weight)
    passes.RemoveUnusedNodesPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    passes.ClearMetadataAndDocStringPass()(model)  # the stack traces in it hold local paths
    model.ir_version = 10  # TensorRT 10.1 knows no later one


def _specs(values: Sequence[Any]) -> list[TensorSpec]:
    return [TensorSpec(value.name, value.dtype.numpy().name, tuple(value.shape.numpy())) for value in values]
