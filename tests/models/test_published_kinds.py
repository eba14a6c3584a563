"""Each kind of single file is exported, and draws what diffusers' `from_single_file` draws."""

import argparse

import diffusers
import pytest
import torch
from safetensors.torch import save_file

import sdkiln
from tests.support.checkpoints import needs_real_layouts
from tests.support.loras import ATTENTION, fuse, write_lora
from tests.support.pictures import psnr
from tests.support.single_files import (
    TEXT_LAYERS,
    diffusers_pipeline,
    narrow_app,
    narrow_configs,
    narrow_tensors,
    under_old_names,
)

pytestmark = [pytest.mark.slow, needs_real_layouts]
SIZE = {"width": 64, "height": 96}
SAME, DIFFERENT = 55, 40  # dB


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    return narrow_configs(tmp_path_factory.mktemp("narrow") / "configs")


@pytest.fixture(scope="module")
def export(app, configs):
    def run(model, *options, target="cpu", check=False):
        options = ("--target", target, "--size", "64x96", *options, *([] if check else ["--no-check"]))
        return narrow_app(app, configs)("export", model, *options).ok()

    return run


def saved(path, tensors):
    save_file(tensors, path)
    return path


def drawn(pipeline, **arguments):
    return pipeline("a red circle", **SIZE, generator=torch.Generator("cpu").manual_seed(5), **arguments).images[0]


def ours(reply, **arguments):
    with sdkiln.load(reply.export) as pipeline:
        return drawn(pipeline, **arguments)


def with_scheduler(pipeline, name, **options):
    pipeline.scheduler = getattr(diffusers, name).from_config(pipeline.scheduler.config, **options)
    return pipeline


def test_an_unpruned_fp32_ckpt_with_old_names(export, configs, tmp_path):
    tensors = narrow_tensors("sd15", torch.float32, ema=True)
    stored = {"state_dict": under_old_names("sd15", tensors), "hyper_parameters": argparse.Namespace(rate=1e-4)}
    assert not [name for name in stored["state_dict"] if "text_model" in name]
    torch.save(stored, path := tmp_path / "Modèl [v1].CKPT")
    reply = export(path)
    assert "ema-unused" in reply.codes
    reference = diffusers_pipeline("sd15", saved(tmp_path / "m.safetensors", tensors), configs)
    picture = ours(reply, num_inference_steps=3)
    assert psnr(picture, drawn(reference, num_inference_steps=3)) >= SAME
    for name in [name for name in tensors if name.startswith("model.")]:
        tensors[name] = tensors[f"model_ema.{name.removeprefix('model.').replace('.', '')}"].clone()
    averaged = diffusers_pipeline("sd15", saved(tmp_path / "ema.safetensors", tensors), configs)
    assert psnr(picture, drawn(averaged, num_inference_steps=3)) < DIFFERENT


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_fp8(export, configs, tmp_path, dtype):
    path = saved(tmp_path / "m.safetensors", narrow_tensors("sd15", dtype))
    picture = ours(export(path), num_inference_steps=3)
    assert psnr(picture, drawn(diffusers_pipeline("sd15", path, configs), num_inference_steps=3)) >= SAME


def test_sdxl_turbo_in_bf16(export, configs, tmp_path):
    path = saved(tmp_path / "sd_xl_turbo_1.0.safetensors", narrow_tensors("sdxl", torch.bfloat16))
    picture, reference = ours(export(path)), diffusers_pipeline("sdxl", path, configs)
    arguments = {"num_inference_steps": 4, "guidance_scale": 0}
    assert psnr(picture, drawn(reference, **arguments)) < DIFFERENT
    with_scheduler(reference, "EulerAncestralDiscreteScheduler", timestep_spacing="trailing")
    assert psnr(picture, drawn(reference, **arguments)) >= SAME


def test_sdxl_lightning_with_the_short_clip_and_two_loras(export, configs, tmp_path):
    tensors = narrow_tensors("sdxl")
    reference = diffusers_pipeline("sdxl", saved(tmp_path / "whole.safetensors", tensors), configs)
    unused = (f"text_model.encoder.layers.{TEXT_LAYERS - 1}.", "text_model.final_layer_norm")
    short = {name: tensor for name, tensor in tensors.items() if not any(end in name for end in unused)}
    assert len(tensors) - len(short) == 18
    loras = [
        (write_lora(tmp_path / f"{naming}.safetensors", reference, naming, ATTENTION, seed), strength)
        for seed, (naming, strength) in enumerate({"kohya": 0.7, "peft": -0.2}.items())
    ]
    options = [word for path, strength in loras for word in ("--lora", f"{path}:{strength}")]
    reply = export(saved(tmp_path / "sdxl_lightning_2step.safetensors", short), *options, check=True)
    assert reply.json["check"]["status"] == "passed"
    picture, arguments = ours(reply), {"num_inference_steps": 2, "guidance_scale": 0}
    with_scheduler(reference, "EulerDiscreteScheduler", timestep_spacing="trailing")
    assert psnr(picture, drawn(reference, **arguments)) < DIFFERENT
    assert psnr(picture, drawn(fuse(reference, *loras), **arguments)) >= SAME


def test_the_real_tensorrt_plan_holds_the_weights_that_diffusers_fuses(export, tiny_sdxl, tmp_path):
    """Running a plan needs a GPU, so its bytes are searched."""
    pytest.importorskip("tensorrt_rtx")
    pipeline = diffusers.StableDiffusionXLPipeline.from_pretrained(tiny_sdxl[1])
    lora = write_lora(tmp_path / "style.safetensors", pipeline, layers=ATTENTION)
    reply = export(tiny_sdxl[1], "--lora", f"{lora}:0.5", target="tensorrt-rtx:sm_89")
    plans = b"".join(path.read_bytes() for path in reply.export.glob("*/engine.plan"))

    def layers_in_the_plans():
        parts = (pipeline.unet, pipeline.text_encoder_2, pipeline.text_encoder)
        weights = [
            layer.weight.detach().half()
            for part in parts
            for name, layer in part.named_modules()
            if name.endswith(("to_out.0", "layers.0.self_attn.out_proj"))
        ]
        return [any(line.numpy().tobytes() in plans for line in (*weight, *weight.T)) for weight in weights]

    assert not any(layers_in_the_plans())
    fuse(pipeline, (lora, 0.5))
    assert set(layers_in_the_plans()) == {True}
