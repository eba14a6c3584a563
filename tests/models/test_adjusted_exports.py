"""Whole exports with LoRAs and the other choices, against the picture that diffusers draws."""

import json
import shutil

import diffusers
import pytest
import torch

import sdkiln
from sdkiln_resources import PRACTICE_MODEL
from tests.bundles.jobs import members
from tests.doubles.gpu import Settings
from tests.doubles.system_files import instance, write_files
from tests.support.app import App, manifest_of
from tests.support.checkpoints import tiny_pipeline
from tests.support.loras import LOCON, fuse, write_lora
from tests.support.neuron import neuron_python
from tests.support.pictures import psnr
from tests.support.sshd import NAME, Server

PROMPT = "a red circle"
CPU = ("--target", "cpu")


def drawn(pipeline, size=(128, 192), **arguments):
    generator = torch.Generator("cpu").manual_seed(5)
    return pipeline(PROMPT, width=size[0], height=size[1], generator=generator, **arguments).images[0]


def largest_error(reply):
    assert reply.json["check"]["status"] == "passed"
    return max(each["error"] for each in reply.json["check"]["comparisons"])


def practice_pipeline():
    pipeline = diffusers.StableDiffusionPipeline.from_pretrained(PRACTICE_MODEL, dtype=torch.float32)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A LoRA and a VAE for the practice model."""
    folder, pipeline = tmp_path_factory.mktemp("companions"), practice_pipeline()
    pipeline.vae.decoder.conv_out.weight.data *= -1
    pipeline.vae.save_pretrained(folder / "Quillfeather")
    return write_lora(folder / "Marzipan [v2].safetensors", pipeline, layers=LOCON), folder / "Quillfeather"


@pytest.fixture(scope="module")
def choices(files):
    return "--lora", f"{files[0]}:0.4", "--lora", f"{files[0]}:-0.1", "--vae", files[1], "--prediction", "v-ztsnr"


@pytest.fixture(scope="module")
def baked(app, demo, choices):
    return app("demo", *CPU, *choices).ok()


def test_the_picture_is_diffusers_own(app, baked, files):
    assert largest_error(baked) < 1e-4
    assert not [step for step in app.steps_run(baked) if step.startswith("trace")]
    reference = practice_pipeline()
    reference.vae = diffusers.AutoencoderKL.from_pretrained(files[1])
    zero_snr = {"prediction_type": "v_prediction", "rescale_betas_zero_snr": True, "timestep_spacing": "trailing"}
    reference.scheduler = diffusers.EulerDiscreteScheduler.from_config(reference.scheduler.config, **zero_snr)
    arguments = {"num_inference_steps": 3, "guidance_scale": 3}
    with sdkiln.load(baked.export) as ours:
        picture = drawn(ours, **arguments)
    assert psnr(picture, drawn(reference, **arguments)) < 35
    assert psnr(picture, drawn(fuse(reference, (files[0], 0.4), (files[0], -0.1)), **arguments)) >= 50


def test_a_rebuild_keeps_the_choices(app, baked):
    assert app("rebuild", baked.export).ok().export == baked.export
    assert [lora["strength"] for lora in manifest_of(baked.export)["model"]["loras"]] == [0.4, -0.1]


@pytest.mark.slow
def test_compare_gives_pytorch_the_same_choices(app, baked):
    both = app("compare", baked.export, "--steps", 2, "--seed", 1).ok().json
    assert psnr(both["engines"]["picture"]["path"], both["pytorch"]["picture"]["path"]) >= 50


def test_a_bundle_names_neither_file(app, baked, tmp_path):
    app("bundle", baked.json["job"], "--out", tmp_path / "b.zip").ok()
    text = "".join(map(str, members((tmp_path / "b.zip").read_bytes()).values())).lower()
    assert "layers matched" in text
    assert [word for word in ("marzipan", "quillfeather") if word in text] == []


@pytest.mark.slow
@pytest.mark.parametrize("target", ["tensorrt-rtx", "tensorrt-classic"])
def test_tensorrt_gets_the_merged_weights(app, files, target):
    reply = app.with_gpu(Settings())("demo", "--target", target, "--lora", f"{files[0]}:0.5").ok()
    assert largest_error(reply) < 0.01


@pytest.fixture(scope="module")
def lcm(tmp_path_factory):
    """A pipeline whose UNet takes its guidance as an input, with a LoRA fused in, and the options that ask for it."""
    folder, pipeline = tmp_path_factory.mktemp("lcm"), tiny_pipeline("sd15")
    pipeline.unet = diffusers.UNet2DConditionModel.from_config(pipeline.unet.config, time_cond_proj_dim=8).eval()
    pipeline.scheduler = diffusers.LCMScheduler.from_config(pipeline.scheduler.config)
    pipeline.save_pretrained(folder / "model")
    lora = write_lora(folder / "style.safetensors", pipeline)
    return fuse(pipeline, (lora, 1)), (folder / "model", "--size", "64x96", "--clip-skip", 2, "--lora", lora)


@pytest.mark.slow
def test_an_lcm_with_clip_skip_draws_what_diffusers_draws(app, lcm):
    reference, options = lcm
    with sdkiln.load(app("export", *options, *CPU).ok().export) as ours:
        picture = drawn(ours, (64, 96))
    arguments = {"size": (64, 96), "num_inference_steps": 4, "guidance_scale": 8, "clip_skip": 1}
    if not hasattr(reference.text_encoder, "text_model"):  # diffusers' clip skip still looks for it
        vars(reference.text_encoder)["text_model"] = reference.text_encoder
    assert psnr(picture, drawn(reference, **arguments)) >= 60
    for other in ({"guidance_scale": 7}, {"clip_skip": None}):
        assert psnr(picture, drawn(reference, **arguments | other)) < 60


@pytest.mark.slow
def test_neuron_takes_the_same_choices(lcm, tmp_path):
    app = App(tmp_path / "home").on_machine(write_files(tmp_path / "root", instance("inf2.8xlarge")))
    assert largest_error(app("export", *lcm[1], "--python", neuron_python()).ok()) < 1e-3


@pytest.mark.slow
def test_another_machine_is_sent_every_file(baked, choices, tmp_path_factory, tmp_path):
    server = Server(tmp_path_factory.mktemp("server"))
    try:
        near = server.reached_from(App(tmp_path / "home"), tmp_path / "ssh")
        model = shutil.copytree(PRACTICE_MODEL, tmp_path / "model")
        reply = near("export", model, *CPU, "--size", "128x192", *choices, "--no-check", "--on", NAME).ok()
        far_job = server.app.home / "jobs" / server.app("jobs").json["jobs"][0]["id"]
        far_places = json.loads((far_job / "job.json").read_text())["work"]["location"]["adjustments"]
    finally:
        server.close()
    assert all(place.startswith(str(server.app.home)) for place in (far_places["vae"], far_places["loras"][0]["file"]))
    there, here = manifest_of(reply.export), manifest_of(baked.export)
    assert there["recipe"]["adjustments"] == here["recipe"]["adjustments"]
    assert [part["weights_sha256"] for part in there["components"]] == [
        part["weights_sha256"] for part in here["components"]
    ]
