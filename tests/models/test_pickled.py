"""Files that torch.save wrote are read in place, and nothing in them is run."""

import argparse
import collections
import io
import os
import zipfile

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sdkiln.models.companions import read_companion
from sdkiln.models.inspection import inspect_model
from sdkiln.models.opening import find_model
from sdkiln_backends.weights.reader import WeightReader
from tests.support.checkpoints import tiny_pipeline
from tests.support.loras import assert_same_weights

both_formats = pytest.mark.parametrize("zipped", [True, False])


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class Callback:
    """Lightning keeps its callbacks' states under their classes."""


def saved(content, zipped):
    torch.save(content, data := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return data.getvalue()


@both_formats
def test_every_tensor_is_found_among_a_trainers_leftovers(tmp_path, zipped):
    whole = torch.randn(6, 8)
    tensors = collections.OrderedDict(
        whole=whole,
        rows=whole[2:4],
        columns=whole[:, 1::2],
        transposed=whole.T,
        channels_last=torch.randn(4, 3, 3, 3).half().contiguous(memory_format=torch.channels_last),
        parameter=torch.nn.Parameter(torch.randn(5).bfloat16()),
        scalar=torch.tensor(0.5, dtype=torch.float64),
        empty=torch.zeros(0),
        **({"fp8": torch.randn(7).to(torch.float8_e4m3fn)} if zipped else {}),
    )
    leftovers = {
        "callbacks": {Callback: {"best": torch.tensor(1.0), "score": np.float64(2), "seen": {1, 2}}},
        "hyper_parameters": [argparse.Namespace(rate=1e-4), np.arange(3), collections.deque([1]), Callback()],
        "payload": MakesAFolder(tmp_path / "was-run"),
    }
    (path := tmp_path / "Modèle [v2].CKPT").write_bytes(saved({"state_dict": tensors, **leftovers}, zipped))
    found = read_companion(path).tensors
    assert list(found) == list(tensors)
    for name, tensor in tensors.items():
        ours = WeightReader(found, "test").read(name, tensor.shape)
        assert np.array_equal(ours.astype(np.float64), tensor.detach().double().numpy())
    assert not (tmp_path / "was-run").exists()


@both_formats
def test_a_cut_file_is_an_incomplete_download(tmp_path, zipped):
    (tmp_path / "m.ckpt").write_bytes(saved({"w": torch.zeros(1000)}, zipped)[:-2000])
    assert inspect_model(str(tmp_path / "m.ckpt")).kind == "truncated"


def test_a_repacked_file_is_refused(tmp_path):
    original = zipfile.ZipFile(io.BytesIO(saved({"w": torch.zeros(1000)}, True)))
    with zipfile.ZipFile(tmp_path / "m.ckpt", "w", zipfile.ZIP_DEFLATED) as packed:
        for name in original.namelist():
            packed.writestr(name, original.read(name))
    assert "compressed" in inspect_model(str(tmp_path / "m.ckpt")).findings[0].evidence


def test_a_folder_of_bin_files(tmp_path):
    pipeline = tiny_pipeline("sd15")
    pipeline.save_pretrained(tmp_path, safe_serialization=False)
    assert list(tmp_path.glob("unet/*.bin"))
    assert_same_weights(find_model(str(tmp_path))[1], pipeline, ("unet", "vae_decoder"))


@given(st.booleans(), st.dictionaries(st.integers(0, 500), st.integers(0, 255), max_size=3))
def test_any_damage_gets_a_finding(tmp_path_factory, zipped, damage):
    data = bytearray(saved({"state_dict": {"w": torch.zeros(8, 8)}}, zipped))
    for place, value in damage.items():
        data[place % len(data)] = value
    (path := tmp_path_factory.getbasetemp() / "fuzz.ckpt").write_bytes(data)
    assert inspect_model(str(path)).findings[0].category == "bad-model-file"
