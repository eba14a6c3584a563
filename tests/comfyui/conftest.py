import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from sdkiln_resources import PRACTICE_MODEL
from tests.comfyui.installs import make_comfyui, make_venv
from tests.doubles.gpu import Settings
from tests.library.conftest import user_home  # noqa: F401

TEXT_LAYER = "encoder.layers.0.self_attn.q_proj"


@pytest.fixture
def comfyui(tmp_path):
    folder = make_comfyui(tmp_path / "Zoë's [ComfyUI]")
    make_venv(folder / "venv")
    return folder


@pytest.fixture(scope="session")
def adjusted(app, demo, tmp_path_factory):
    """A TensorRT-RTX export for ComfyUI, with every change to the model that its workflow has to repeat."""
    folder = tmp_path_factory.mktemp("adjusted")
    model, generator = shutil.copytree(PRACTICE_MODEL, folder / "shapes"), torch.Generator().manual_seed(1)
    with safe_open(model / "text_encoder" / "model.safetensors", "pt") as encoder:
        width = next(encoder.get_slice(key).get_shape()[0] for key in encoder.keys() if TEXT_LAYER in key)  # noqa: SIM118
    down, up = torch.randn(2, width, generator=generator), torch.randn(width, 2, generator=generator) / 50
    # Under names that ComfyUI does not know.
    tensors = {f"text_encoder.{TEXT_LAYER}.lora_A.weight": down, f"text_encoder.{TEXT_LAYER}.lora_B.weight": up}
    save_file(tensors, lora := folder / "style.safetensors")
    vae = shutil.copyfile(model / "vae" / "diffusion_pytorch_model.safetensors", folder / "better.safetensors")
    options = ["--lora", f"{lora}:-0.5", "--vae", vae, "--clip-skip", 2, "--prediction", "v_prediction_ztsnr"]
    options += ["--size", "64x96,96x64", "--for", "comfyui", "--no-check", "--out", folder / "export"]
    on_gpu = app.with_gpu(Settings())
    return SimpleNamespace(app=on_gpu, export=on_gpu("export", model, *options).ok().export, change=up @ down, vae=vae)
