"""fp32 networks for the RTX 20 series, where TensorRT-RTX multiplies matrices only in fp16."""

import importlib
import importlib.metadata
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save

from sdkiln.environments.targets import backends
from sdkiln.models.opening import find_model
from sdkiln_backends.onnx.trace import graph_of
from sdkiln_backends.pipelines.verdicts import relative_error
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.host import Target
from sdkiln_backends.protocol.steps import Blueprint, Build, InputRange
from sdkiln_backends.tensorrt import builder
from sdkiln_backends.tensorrt.half_products import multiply_in_fp16
from tests.doubles import plans
from tests.support.app import precisions_of

RTX = backends()["tensorrt-rtx"]


@pytest.mark.parametrize("scale", [0, 1e-12, 1e-5, 1, 1e5, 1e9])
def test_products_are_right_far_outside_fp16s_range(scale):
    random = np.random.default_rng(0)
    x, weight = (scale * random.standard_normal(shape, np.float32) for shape in ((6, 512), (8, 512)))
    x[0], weight[0], bias = scale, scale, scale**2 * random.standard_normal(8, np.float32)  # the largest product
    x[1] *= 1e-4  # a quiet row beside loud ones
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["g"], transB=1), helper.make_node("MatMul", ["x", "t"], ["m"])]
    values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [6, 512 if name == "x" else 8]) for name in "xgm"]
    constants = [numpy_helper.from_array(each, name) for name, each in (("w", weight), ("t", weight.T), ("b", bias))]
    graph = helper.make_graph(nodes, "products", values[:1], values[1:], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    multiply_in_fp16(model)
    with_bias, plain = plans.session_for(model).run(None, {"x": x})
    expected = x.astype(np.float64) @ weight.T
    assert relative_error(with_bias * 1e12, (expected + bias) * 1e12) < 2e-3
    assert max(map(relative_error, plain.astype(np.float64) * 1e24, expected * 1e24)) < 2e-3


def test_the_real_builder_takes_them_and_its_refusal_of_fp32_ones_is_not_blamed_on_the_driver(tmp_path, monkeypatch):
    part = find_model("practice")[1].parts["text_encoder"]
    save(graph_of(Blueprint("sd15", "text_encoder", part.config, 8, "fp32")), graph := tmp_path / "graph.onnx")
    target = Target(RTX.name, importlib.metadata.version("tensorrt-rtx"), "sm_75")
    request = Build("", target, "text encoder", graph, part.weights, inputs={"tokens": InputRange(*[(1, 77)] * 3)})

    def build(name):
        (folder := Path(tmp_path, name)).mkdir()
        return folder / builder.build_engine("tensorrt_rtx", request, folder, lambda *_: None)

    assert build("halved").read_bytes().startswith(b"vtrt")
    monkeypatch.setattr(builder, "multiply_in_fp16", lambda _: None)
    with pytest.raises(KilnError, match="FP32 GEMM is not supported") as refusal:
        build("whole")
    assert refusal.value.finding.category != "driver"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "precision"),
    [
        (architecture, precision)
        for architecture in (*RTX.architectures(), "sm_80")
        for precision in RTX.precisions(Target(RTX.name, "", architecture))
    ],
)
def test_the_practice_model_builds_for_every_architecture_in_every_precision(app, architecture, precision):
    options = ("--precision", precision, "--vae-precision", precision, "--with", "img2img", "--no-check")
    reply = app("export", "practice", "--target", f"{RTX.name}:{architecture}", *options).ok()
    assert set(precisions_of(reply.export).values()) == {precision}


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--swappable",), ("--size", "64x64-192x192", "--batch", "1-2")], ids=str)
def test_an_rtx_20_card_gets_an_fp32_vae(app, options):
    reply = app("export", "practice", "--target", f"{RTX.name}:sm_75", "--no-check", *options).ok()
    assert precisions_of(reply.export) == {"text_encoder": "fp16", "unet": "fp16", "vae_decoder": "fp32"}
