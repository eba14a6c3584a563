"""How long full-size SD 1.5 takes to change weights on the cpu target, and how near its pictures are to diffusers'."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch

from benchmarks.checkpoints import write_checkpoint, write_diffusers_config, write_lora
from benchmarks.report import table
from sdkiln.environments.targets import backend_path
from sdkiln.exports.weights import WeightChoice, weights_for
from sdkiln.models.adjustments import Lora
from sdkiln_backends.pipelines.engines import Engines
from sdkiln_backends.pipelines.pipeline import Pipeline

_WIDTH, _HEIGHT, _STEPS = 128, 192, 3


def swap_figures(work: Path) -> str:
    """A change's time covers reading the headers, merging, and giving the loaded engines the weights."""
    first, second, lora, export = (work / name for name in ("a.safetensors", "b.safetensors", "l.safetensors", "out"))
    os.environ["SDKILN_HOME"] = str(work / "home")
    write_checkpoint("sd15", first, 1)
    write_checkpoint("sd15", second, 2)
    write_lora(lora, 3)
    options = ("--target", "cpu", "--size", f"{_WIDTH}x{_HEIGHT}", "--swappable", "--no-check", "--out", export)
    subprocess.run([sys.executable, "-m", "sdkiln", "export", first, *options], check=True, stdout=sys.stderr)
    changes = {"Another checkpoint": 0.0, "A LoRA of 264 layers": 1.0, "Another strength": 0.4, "Its removal": 0.0}
    seconds, ours = [], []
    with contextlib.closing(Engines(export, backend_path("cpu"))) as engines:
        manifest = engines.manifest
        _picture(Pipeline(engines.use(weights_for(export, manifest))))
        for strength in changes.values():
            choice = WeightChoice(str(second), [Lora(str(lora), strength)] if strength else [])
            started = time.perf_counter()
            engines.use(weights_for(export, manifest, choice))
            seconds.append(time.perf_counter() - started)
            ours.append(_picture(Pipeline(engines)))
    theirs = _diffusers_pictures(second, lora, list(changes.values()), work)
    rows = [
        [name, f"{taken:.2f} s", _psnr(mine, expected), _psnr(mine, ours[0])]
        for name, taken, mine, expected in zip(changes, seconds, ours, theirs, strict=True)
    ]
    return table(["Change", "Time", "PSNR against diffusers", "Against the first picture"], rows) + "\n"


def _diffusers_pictures(checkpoint: Path, lora: Path, strengths: list[float], work: Path) -> list[Any]:
    write_diffusers_config("sd15", work / "config")
    library: Any = diffusers
    pipeline = library.StableDiffusionPipeline.from_single_file(
        str(checkpoint), config=str(work / "config"), local_files_only=True, torch_dtype=torch.float32
    )
    pictures = []
    for strength in strengths:
        pipeline.unload_lora_weights()
        if strength:
            pipeline.load_lora_weights(lora.parent, weight_name=lora.name, adapter_name="lora")
            pipeline.set_adapters("lora", strength)
        pictures.append(_picture(pipeline))
    return pictures


def _picture(pipeline: Any) -> Any:
    settings = {"width": _WIDTH, "height": _HEIGHT, "num_inference_steps": _STEPS, "guidance_scale": 7}
    return np.asarray(pipeline("a cat", **settings, generator=torch.manual_seed(3)).images[0], float)


def _psnr(first: Any, second: Any) -> str:
    error = np.mean((first - second) ** 2)
    return f"{10 * np.log10(255**2 / error):.1f} dB" if error else "Identical"
