"""The graphs' forms, which decide what TensorRT can fuse, and the layers that the tracer refuses."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.nn import functional

from sdkiln.models.opening import find_model
from sdkiln_backends.components.vae_decoder import VaeDecoder
from sdkiln_backends.onnx import trace
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.steps import Blueprint

PARTS = find_model("practice")[1].parts


def graph_of(role, **changes):
    return trace.graph_of(Blueprint("sd15", role, PARTS[role].config | changes, 8, "fp16"))


def test_the_unet_has_whole_norms_plain_attention_and_casts_only_at_its_edges():
    model = onnx.shape_inference.infer_shapes(graph_of("unet"), check_type=True, strict_mode=True)
    nodes, weights = model.graph.node, {tensor.name for tensor in model.graph.initializer}
    maker, counts = {name: node for node in nodes for name in node.output}, Counter(node.op_type for node in nodes)
    assert counts["Cast"] == len(["x", "timesteps", "context", "h"])
    assert counts["LayerNormalization"] > 0 < counts["InstanceNormalization"]
    assert not {"ReduceMean", "Pow", "Sqrt", "Where"} & set(counts)
    assert {maker[node.input[0]].op_type for node in nodes if node.op_type == "Softmax"} == {"MatMul"}
    assert all(
        node.input[0] in weights for node in nodes if node.op_type == "Transpose" and node.attribute[0].ints == [1, 0]
    )


def test_a_graph_is_the_same_each_time():
    assert graph_of("vae_decoder") == graph_of("vae_decoder")


def toy_graph(monkeypatch, forward):
    """Of a network that gives a tensor of the shape that it takes."""
    monkeypatch.setattr(VaeDecoder, "outputs", lambda spec, network: [replace(spec.inputs(network)[0], name="out")])
    monkeypatch.setattr(VaeDecoder, "forward", lambda *arguments: {"out": forward(arguments[-1]["latent"])})
    return trace.graph_of(Blueprint("sd15", "vae_decoder", PARTS["vae_decoder"].config, 8, "fp32"))


def either_way(x, condition):
    a, b = x.sin(), x.cos()
    return a - b if condition else b - a


REFUSED = {
    "an unknown call": (lambda x: x.cumsum(1), "cumsum"),
    "a number from the size": (lambda x: x / x.shape[2], "a number that depends on the size"),
    "a number from an even size": (lambda x: x * (2 + x.shape[3] % 2), "a number that depends on the size"),
    "a constant from the size": (lambda x: x * torch.tensor(float(x.shape[2])), "a tensor that depends on the size"),
    "a ramp along the width": (lambda x: x + torch.linspace(0, 1, x.shape[3]), "a tensor that depends on the size"),
    "a branch": (lambda x: x.sin() if x.shape[2] > 80 else x.cos(), "other layers at other sizes"),
    "a branch for large sizes": (lambda x: x.sin() if x.shape[2] > 200 else x.cos(), "other layers"),
    "a branch for small sizes": (lambda x: x.sin() if x.shape[2] < 16 else x.cos(), "other layers"),
    "a branch for 512 pixels": (lambda x: x.sin() if 48 < x.shape[2] < 80 else x.cos(), "other layers"),
    "a branch for even sizes": (lambda x: x.sin() if x.shape[2] % 2 else x.cos(), "other layers"),
    "a branch for portraits": (lambda x: x.sin() if x.shape[2] > x.shape[3] else x.cos(), "other layers"),
    "a branch that swaps operands": (lambda x: either_way(x, x.shape[2] > 200), "a tensor that depends"),
    "a branch that picks the result": (lambda x: (x.sin(), x.cos())[x.shape[2] > 200], "other layers"),
    "an option from the size": (lambda x: functional.gelu(x, approximate=("none", "tanh")[x.shape[2] > 200]), "gelu"),
    "a slice from the size": (lambda x: x + x[:, 1 if x.shape[2] > 200 else 0][:, None], "a number that depends"),
    "randn": (lambda x: x + torch.randn(1, 4, 1, 1, device=x.device), "random numbers"),
    "randn_like": (lambda x: x + torch.randn_like(x), "randn_like"),
    "a random branch": (lambda x: x.sin() if torch.rand(()) < 2 else x.cos(), "random numbers"),
    "dropout": (lambda x: functional.dropout(x, 0.5), "random numbers"),
    "setting an item": (lambda x: x.__setitem__(0, 1), "in place"),
    "adding in place": (lambda x: x.add_(1), "add_"),
    "a slice of the height": (lambda x: torch.cat([x[:, :, 1:], x[:, :, :1]], 2), "the index"),
    "another shape than the spec's": (lambda x: x[:, :2], "other outputs"),
}


@pytest.mark.parametrize(("forward", "cause"), REFUSED.values(), ids=REFUSED)
def test_what_would_be_wrong_at_another_size_is_refused(monkeypatch, forward, cause):
    with pytest.raises(KilnError, match=cause) as refusal:
        toy_graph(monkeypatch, forward)
    assert refusal.value.finding.code == "layer-unsupported"


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x * torch.arange(4.0)[None, :, None, None],
        lambda x: x.flatten(2).softmax(-1).view(x.shape),
        lambda x: x.contiguous().sin() if x.shape[2] > 200 else x.sin(),
        lambda x: functional.interpolate(functional.interpolate(x, scale_factor=2.0), size=x.shape[2:]),
    ],
)
def test_what_is_traced_is_right_at_every_size(monkeypatch, forward):
    session = onnxruntime.InferenceSession(toy_graph(monkeypatch, forward).SerializeToString())
    for height, width in ((8, 8), (64, 96), (65, 97), (256, 10)):
        x = torch.randn(1, 4, height, width)
        np.testing.assert_allclose(session.run(None, {"latent": x.numpy()})[0], forward(x), atol=1e-5)
