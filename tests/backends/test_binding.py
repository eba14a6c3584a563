"""Weights reach the builder from the user's own file wherever they can."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from sdkiln_backends.onnx.binding import BoundGraph
from sdkiln_backends.protocol.host import Target
from sdkiln_backends.protocol.model import StoredTensor
from sdkiln_backends.protocol.steps import Build

VALUES = np.array([[1, -2, 0.5], [4, 0.25, -8]])


@pytest.mark.parametrize(
    ("code", "dtype", "offset", "transposed", "copied"),
    [
        ("F16", np.float16, 8, False, False),
        ("F16", np.float16, 9, False, True),
        ("F16", np.float16, 8, True, True),
        ("F32", np.float32, 8, False, True),
        ("BF16", ml_dtypes.bfloat16, 8, False, True),
        ("F8_E4M3", ml_dtypes.float8_e4m3fn, 8, False, True),
    ],
)
@pytest.mark.parametrize("room", [0, 100])
def test_only_a_weight_that_must_change_is_copied(tmp_path, monkeypatch, room, code, dtype, offset, transposed, copied):
    monkeypatch.setattr("sdkiln_backends.onnx.binding.CONVERTED_IN_MEMORY", room)
    wanted = onnx.TensorProto(name="w", dims=VALUES.shape, data_type=onnx.TensorProto.FLOAT16, data_location="EXTERNAL")
    graph = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [wanted]))
    (tmp_path / "graph.onnx").write_bytes(graph.SerializeToString())
    array = (VALUES.T if transposed else VALUES).astype(dtype)
    (tmp_path / "model").write_bytes(bytes(offset) + array.tobytes())
    stored = StoredTensor(str(tmp_path / "model"), offset, array.nbytes, code, array.shape, transposed)
    request = Build("", Target("", ""), "part", tmp_path / "graph.onnx", {"w": stored})
    bound = BoundGraph(request).in_memory(tmp_path / "spill", lambda *_: None)["w"]
    assert bound.tobytes() == VALUES.astype(np.float16).tobytes()
    assert (bound.flags.c_contiguous, bound.flags.aligned) == (True, True)
    assert ((tmp_path / "spill").exists(), bound.flags.owndata) == (copied and not room, copied and bool(room))
