"""A full-size .ckpt with a LoRA in a published layout, against diffusers."""

import argparse
import subprocess
import sys

import diffusers
import pytest
import torch
from safetensors.torch import load_file

from sdkiln.models.adjustments import Adjustments, Lora
from sdkiln.models.opening import find_model
from tests.support.checkpoints import SHARED, diffusers_config
from tests.support.loras import assert_same_weights, fuse

pytestmark = pytest.mark.slow


def test_every_merged_weight_equals_the_one_that_diffusers_fuses(checkpoint, roomy, tmp_path):
    original, pickled, lora = checkpoint("sd15"), roomy / "Model [v2].CKPT", tmp_path / "style.safetensors"
    subprocess.run([sys.executable, SHARED / "make_checkpoint.py", "sd15-lora", lora], check=True)
    torch.save({"state_dict": load_file(original), "hyper_parameters": argparse.Namespace(rate=1e-4)}, pickled)
    model = find_model(str(pickled), Adjustments([Lora(str(lora), 1.2)], vae=str(original)))[1]
    assert sum(len(tensor.changes) for part in model.parts.values() for tensor in part.weights.values()) == 264
    config = diffusers_config("sd15", tmp_path / "config")
    theirs = diffusers.StableDiffusionPipeline.from_single_file(
        str(original), config=str(config), local_files_only=True, dtype=torch.float32
    )
    assert_same_weights(model, fuse(theirs, (lora, 1.2)), model.parts)
    pickled.unlink()
