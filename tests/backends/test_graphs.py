"""The graphs' forms, which decide what TensorRT can fuse, and the layers that the tracer refuses."""

from collections import Counter

import onnx
import pytest

from sdkiln.models.opening import find_model
from sdkiln_backends.components._interfaces import VaeDecoder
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


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda latent: latent.cumsum(1), "cumsum"),
        (lambda latent: latent / latent.shape[2], "a number that depends on the size"),
        (lambda latent: latent.sin() if latent.shape[2] > 80 else latent.cos(), "other layers at other sizes"),
        (lambda latent: latent.__setitem__(0, 1), "in place"),
        (lambda latent: latent.add_(1), "add_"),
        (lambda latent: latent[:, :, 1:], "the index"),
    ],
)
def test_what_would_be_wrong_at_another_size_is_refused(monkeypatch, forward, cause):
    monkeypatch.setattr(VaeDecoder, "forward", lambda _, latent: (forward(latent),))
    with pytest.raises(KilnError, match=cause) as refusal:
        graph_of("vae_decoder")
    assert refusal.value.finding.code == "layer-unsupported"
