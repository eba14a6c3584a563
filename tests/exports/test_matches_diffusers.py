"""Tiny SD 1.5 and SDXL folders draw what diffusers draws, at sizes that the UNet cannot halve evenly."""

import diffusers
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import sdkiln
from sdkiln.environments.targets import backend_path
from sdkiln_backends.pipelines.engines import Engines
from sdkiln_backends.pipelines.pipeline import Pipeline
from tests.support.checkpoints import tiny_pipeline
from tests.support.pictures import diffusers_img2img, psnr, square_picture

PROMPT = "a red circle, (bold!) and a square"
IMG2IMG = ("--with", "img2img")
SAMPLERS = {
    "euler": ("EulerDiscreteScheduler", {}),
    "euler-a": ("EulerAncestralDiscreteScheduler", {}),
    "dpmpp-2m-karras": ("DPMSolverMultistepScheduler", {"use_karras_sigmas": True}),
    "ddim": ("DDIMScheduler", {}),
    "lcm": ("LCMScheduler", {}),
}


def seeded(seed=5):
    return torch.Generator("cpu").manual_seed(seed)


def save_as_old_repositories_are(pipeline, folder):
    """With an fp16 variant, shards, and the VAE's old attention names."""
    pipeline.save_pretrained(folder, variant="fp16", max_shard_size="300KB")
    assert len(list(folder.glob("unet/*-of-*.safetensors"))) > 1
    old = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
    for path in folder.glob("vae/*.safetensors"):
        tensors = {name: tensor.half() for name, tensor in load_file(path).items()}
        for new_name, old_name in old.items():
            tensors = {name.replace(new_name, old_name): tensor for name, tensor in tensors.items()}
        save_file(tensors, path)


@pytest.fixture(scope="module")
def sd15(app, tmp_path_factory):
    pipeline, folder = tiny_pipeline("sd15"), tmp_path_factory.mktemp("models") / "tiny"
    save_as_old_repositories_are(pipeline, folder)
    pipeline.scheduler = diffusers.PNDMScheduler.from_pretrained(folder / "scheduler")  # saving pins its defaults
    return pipeline, app("export", folder, "--target", "cpu", "--size", "72 x 104", "--size", "104×72", *IMG2IMG).ok()


@pytest.fixture(scope="module")
def sdxl(app, tiny_sdxl):
    return tiny_sdxl[0], app("export", tiny_sdxl[1], "--target", "cpu", "--size", "72X104", *IMG2IMG).ok()


@pytest.fixture(params=["sd15", "sdxl"])
def pair(request):
    reference, reply = request.getfixturevalue(request.param)
    assert reply.json["check"]["status"] == "passed"
    own_scheduler = reference.scheduler
    yield reference, reply.export
    reference.scheduler = own_scheduler


def test_generate_with_the_models_own_scheduler(app, pair, tmp_path):
    reference, export = pair
    app("generate", export, "--prompt", PROMPT, "--seed", 5, "--steps", 4, "--out", tmp_path / "p.png").ok()
    expected, other = (
        reference(PROMPT, width=72, height=104, num_inference_steps=4, generator=seeded(seed)).images[0]
        for seed in (5, 6)
    )
    assert psnr(tmp_path / "p.png", expected) >= 50
    assert psnr(tmp_path / "p.png", other) < 30


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_sampler(pair, sampler):
    reference, export = pair
    name, options = SAMPLERS[sampler]
    reference.scheduler = getattr(diffusers, name).from_config(reference.scheduler.config, **options)
    arguments = {"negative_prompt": "blue", "width": 72, "height": 104, "num_inference_steps": 4, "guidance_scale": 6}
    with Pipeline(Engines(export, backend_path("cpu")), sampler) as ours:
        picture = ours(PROMPT, generator=seeded(), **arguments).images[0]
    assert psnr(picture, reference(PROMPT, generator=seeded(), **arguments).images[0]) >= 50


@pytest.mark.parametrize(
    "arguments",
    [
        {"prompt": [PROMPT, "a green triangle"], "negative_prompt": ["", "red"], "num_images_per_prompt": 2},
        {"prompt": PROMPT, "guidance_scale": 0},
    ],
)
def test_load_takes_diffusers_arguments(pair, arguments):
    reference, export = pair
    arguments = {**arguments, "width": 72, "height": 104, "num_inference_steps": 3}
    with sdkiln.load(export) as ours:
        pictures = ours(generator=seeded(), **arguments).images
    for picture, expected in zip(pictures, reference(generator=seeded(), **arguments).images, strict=True):
        assert psnr(picture, expected) >= 50


def test_one_export_serves_each_of_its_sizes(sd15):
    reference, reply = sd15
    assert [picture["size"] for picture in reply.json["check"]["pictures"]] == ["72x104", "104x72"]
    arguments = {"width": 104, "height": 72, "num_inference_steps": 3}
    with sdkiln.load(reply.export) as ours:
        picture = ours(PROMPT, generator=seeded(), **arguments).images[0]
    assert psnr(picture, reference(PROMPT, generator=seeded(), **arguments).images[0]) >= 50


@pytest.mark.parametrize("sampler", [None, *SAMPLERS])
def test_img2img(pair, sampler):
    (reference, export), picture = pair, square_picture(width=75, height=107)
    if sampler:
        kind, options = SAMPLERS[sampler]
        reference.scheduler = getattr(diffusers, kind).from_config(reference.scheduler.config, **options)
    with Pipeline(Engines(export, backend_path("cpu")), sampler) as ours:
        (drawn,) = ours("a red circle", picture, strength=0.6, num_inference_steps=6, generator=seeded(3)).images
    assert psnr(drawn, diffusers_img2img(reference, picture)[0]) > 50


@pytest.mark.parametrize("form", ["array", "tensor", "latents", "two seeds", "one seed for two", "default strength"])
def test_img2img_takes_what_diffusers_takes(pair, form):
    (reference, export), picture = pair, square_picture(width=72, height=104)
    array = np.asarray(picture, np.float32) / 255
    forms = {
        "array": array,
        "tensor": torch.from_numpy(array).permute(2, 0, 1)[None],
        "latents": torch.ones(1, 4, 26, 18),
    }

    def options():
        given = {"num_inference_steps": 6, "num_images_per_prompt": 2 if "seed" in form else 1}
        given["generator"] = [seeded(1), seeded(2)] if form == "two seeds" else seeded()
        return given | ({} if form == "default strength" else {"strength": 0.5}) | {"image": forms.get(form, picture)}

    theirs = diffusers.AutoPipelineForImage2Image.from_pipe(reference)("a red circle", **options()).images
    with sdkiln.load(export) as ours:
        for pair_of_pictures in zip(ours("a red circle", **options()).images, theirs, strict=True):
            assert psnr(*pair_of_pictures) > 50
