"""The generate step: one picture, saved with its parameters as A1111 writes them."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image, PngImagePlugin

from ..pictures import read_picture
from ..protocol.check import Picture, batch_paths
from ..protocol.drawing import Draw, Drawn, PictureSettings
from ..protocol.events import Progress, Reporter, share
from ..protocol.findings import Finding, failure
from ..protocol.host import CPU_DEVICE
from ..protocol.manifest import Manifest, read_manifest
from ..protocol.remedies import Changes, Rebuild
from ..protocol.sharing import replacing
from .engines import Engines, kept_engines
from .pipeline import Pipeline
from .schedulers import sampler_title
from .timing import timed_runs, timed_swap
from .torch_runtime import TorchRuntime


class _StoppedError(Exception):
    pass


def serve_draw(request: Draw, reporter: Reporter) -> Drawn | None:
    def progress(fraction: float, label: str) -> None:
        if request.stop_file and request.stop_file.exists():
            raise _StoppedError
        reporter.progress(fraction, label)

    def draw_one(settings: PictureSettings, own_progress: Progress) -> Picture:
        return draw(engines, settings, request.out, own_progress, reporter.finding)

    if request.pytorch:
        runtime = TorchRuntime(request.pytorch, read_manifest(request.export), share(progress, 0, 0))
        engines = Engines(request.export, request.backend, lambda: runtime)
    else:
        engines = kept_engines(request.export, request.backend)
    try:
        settings = request.settings
        engines.use(request.model)
        if request.repeated:
            picture, runs = timed_runs(draw_one, settings, progress)
        else:
            picture, runs = draw_one(settings, progress), 1
        built_in = engines.manifest.component("denoise", settings.size).precision
        in_pytorch_on_cpu = request.pytorch and engines.device == CPU_DEVICE
        swaps = [timed_swap(engines.use(request.model), other, progress) for other in request.swap_to]
        return Drawn(picture, engines.device or "", "fp32" if in_pytorch_on_cpu else built_in, runs, swap_seconds=swaps)
    except _StoppedError:
        return None
    finally:
        if not request.keep_loaded:
            engines.close()


def draw(
    engines: Engines, settings: PictureSettings, out: Path, progress: Progress, warn: Callable[[Finding], None]
) -> Picture:
    pipeline = Pipeline(engines, settings.sampler, warn)
    sampler = sampler_title(pipeline.scheduler)
    try:
        pipeline.scheduler.set_timesteps(settings.steps)
    except ValueError as error:
        title = f"The sampler {sampler} cannot take {settings.steps} steps"
        raise failure("argument-invalid", "configuration", title, str(error), "Choose fewer steps.") from error
    image = read_picture(settings.image) if settings.image else None
    times = [time.perf_counter()]

    def after_step(*_: Any) -> None:
        times.append(time.perf_counter())
        done, calls = len(times) - 1, pipeline.num_timesteps
        progress(done / (calls + 1), f"Denoising step {done} of {calls}" if done < calls else "Decoding the picture")

    _warn_of_split_batch(settings, engines, warn)
    progress(0, "Preparing the first step")
    seeds = [(settings.seed + number) % 2**64 for number in range(settings.batch)]
    images = pipeline(
        settings.prompt,
        image,
        strength=settings.strength,
        negative_prompt=settings.negative_prompt,
        width=settings.size.width,
        height=settings.size.height,
        num_inference_steps=settings.steps,
        guidance_scale=settings.guidance,
        num_images_per_prompt=settings.batch,
        generator=[torch.Generator("cpu").manual_seed(seed) for seed in seeds],
        callback_on_step_end=after_step,
    ).images
    seconds = time.perf_counter() - times[0]
    warm = times[1:] if len(times) > 2 else times  # the first step also loads the engines
    paths = batch_paths(out, settings.batch)
    for drawn, path, seed in zip(images, paths, seeds, strict=True):
        _save(drawn, path, _parameters(replace(settings, seed=seed), sampler, engines.manifest))
    return Picture(
        path=out,
        prompt=settings.prompt,
        seed=settings.seed,
        steps=settings.steps,
        guidance=settings.guidance,
        sampler=sampler,
        size=str(settings.size),
        seconds=round(seconds, 3),
        steps_per_second=round((len(warm) - 1) / (warm[-1] - warm[0]), 3) if warm[1:] else 0,
        others=paths[1:],
        image=settings.image,
        strength=settings.strength,
        model=engines.manifest.model.description,
    )


def _warn_of_split_batch(settings: PictureSettings, engines: Engines, warn: Callable[[Finding], None]) -> None:
    rows = engines.manifest.model.rows_per_picture(settings.guidance)
    denoiser = engines.manifest.component("denoise", settings.size, settings.batch * rows)
    if settings.batch > (most := denoiser.profile.max.batch // rows):
        title = f"The {settings.batch} pictures are drawn {most} at a time"
        evidence = f"This export takes up to {most} at once."
        split = Finding("batch-split", "shape-out-of-range", title, evidence, severity="warning")
        together = Rebuild(f"Rebuild for {settings.batch} at once", Changes(batches=[str(settings.batch)]))
        warn(split.offering(together) if engines.backend.capabilities.dynamic_shapes else split)


def _parameters(settings: PictureSettings, sampler: str, manifest: Manifest) -> str:
    model = manifest.model
    fields = {
        "Steps": settings.steps,
        "Sampler": sampler,
        "CFG scale": f"{settings.guidance:g}",
        "Seed": settings.seed,
        "Size": settings.size,
        "Model": model.name,
        **({"VAE": model.vae_name} if model.vae_name else {}),
        **({"LoRAs": ", ".join(f"{lora.name}:{lora.strength:g}" for lora in model.loras)} if model.loras else {}),
        **({} if settings.strength is None else {"Denoising strength": f"{settings.strength:g}"}),
        "RNG": "CPU",
        "Version": f"SD Kiln {manifest.environment.packages.get('sdkiln', '')}".strip(),
    }

    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False) if set(text) & set(',:\n"') else text

    lines = [settings.prompt, *([f"Negative prompt: {settings.negative_prompt}"] if settings.negative_prompt else [])]
    text = "\n".join([*lines, ", ".join(f"{name}: {quoted(str(value))}" for name, value in fields.items())])
    return text.encode(errors="replace").decode()  # a model's file name need not be valid Unicode


def _save(image: Image.Image, out: Path, parameters: str) -> None:
    text = PngImagePlugin.PngInfo()
    text.add_text("parameters", parameters)
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out, f".sdkiln-{os.getpid()}.png") as partial:
        image.save(partial, pnginfo=text)
