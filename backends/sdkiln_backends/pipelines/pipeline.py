"""txt2img and img2img over an export's engines. This is the object that `sdkiln.load` returns."""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from diffusers.utils.torch_utils import randn_tensor

from ..pictures import size_to_draw
from ..protocol.findings import Finding, failure
from ..protocol.manifest import ModelWeights
from ..protocol.model import Size
from ..protocol.shapes import Shape
from .adapters import Adapters, WithLoras
from .bridge import BridgedRuntime, StartWorker
from .denoiser import Denoiser
from .engines import Engines
from .latents import Latents, as_pictures
from .prompts import PromptEncoder
from .schedulers import make_scheduler

StepCallback = Callable[["Pipeline", int, Any, dict[str, Any]], dict[str, Any] | None]
_DIFFUSERS_STEPS = 50
_DIFFUSERS_STRENGTHS = {"sd15": 0.8, "sdxl": 0.3}


class Output(NamedTuple):
    images: Any


def warn_in_python(finding: Finding) -> None:
    warnings.warn(f"{finding.title}. {finding.evidence}", stacklevel=2)


class Pipeline(Adapters):
    """A pipeline that is called like a diffusers one. `scheduler` can be replaced with any of diffusers'."""

    def __init__(
        self,
        engines: Engines,
        sampler: str | None = None,
        warn: Callable[[Finding], None] = warn_in_python,
        with_loras: WithLoras | None = None,
    ) -> None:
        super().__init__(engines, with_loras)
        self._manifest, self._warn = engines.manifest, warn
        self._prompts, self._latents = PromptEncoder(engines, warn), Latents(engines, warn)
        self.num_timesteps = 0  # of the latest call
        self.scheduler = make_scheduler(self._manifest.model, sampler, warn)

    def __call__(
        self,
        prompt: str | Sequence[str],
        image: Any = None,
        *,
        strength: float | None = None,
        negative_prompt: str | Sequence[str] | None = None,
        height: int | None = None,
        width: int | None = None,
        num_inference_steps: int | None = None,
        guidance_scale: float | None = None,
        num_images_per_prompt: int = 1,
        generator: torch.Generator | list[torch.Generator] | None = None,
        latents: torch.Tensor | None = None,
        output_type: str = "pil",
        return_dict: bool = True,
        callback_on_step_end: StepCallback | None = None,
    ) -> Output:
        """Draws pictures. The result is a named tuple, so it serves for either value of `return_dict`."""
        if num_inference_steps is None:
            num_inference_steps = self._manifest.model.steps or _DIFFUSERS_STEPS
        prompts = [prompt] if isinstance(prompt, str) else list(prompt)
        one_negative = negative_prompt is None or isinstance(negative_prompt, str)
        negatives: Any = [negative_prompt] * len(prompts) if one_negative else negative_prompt
        _require(len(negatives) == len(prompts) > 0, "Give at least one prompt, and one negative prompt or as many")
        _require(min(num_inference_steps, num_images_per_prompt) >= 1, "Steps and pictures must be at least 1")
        _require(output_type in ("pil", "np", "pt", "latent"), "output_type must be pil, np, pt or latent")
        guidance, count = self._guidance(guidance_scale), len(prompts) * num_images_per_prompt
        pictures = [] if image is None else as_pictures(image)
        _require(bool(pictures) or strength is None, "strength needs an image")
        strength = _DIFFUSERS_STRENGTHS[self._manifest.model.family] if strength is None else strength
        _require(0 <= strength <= 1, "strength must be from 0 to 1")
        _require(not pictures or count % len(pictures) == 0, "Give one image, or one for each prompt")
        size = self._size(width, height, pictures)
        start = self._latents.encode(pictures, size, count, generator, sample=strength > 0) if pictures else None
        if start is not None and not strength:
            return self._output(start, size, output_type)
        rows = self._manifest.model.rows_per_picture(guidance)
        component = self._manifest.component("denoise", size, count * rows)
        pairs = zip(prompts, negatives, strict=True)
        encoded = [self._prompts.encode(text, negative, size, rows > 1) for text, negative in pairs]
        conditions = [condition for condition in encoded for _ in range(num_images_per_prompt)]
        denoise = Denoiser(self._engines, component, conditions, guidance)
        shape = component.outputs[0].at(Shape(count, size.height, size.width, None)).shape
        noise = randn_tensor(shape, generator, dtype=torch.float32) if latents is None else latents.float().cpu()
        _require(tuple(noise.shape) == shape, f"latents must have the shape {shape}")

        self.scheduler.set_timesteps(num_inference_steps)
        takes_generator = "generator" in inspect.signature(self.scheduler.step).parameters
        step_options = {"generator": generator} if takes_generator else {}
        if start is None:
            timesteps, sample = self.scheduler.timesteps, noise * self.scheduler.init_noise_sigma
        else:
            _require(start.shape == noise.shape, f"Latents that are given as image must have the shape {shape}")
            timesteps = self._last_timesteps(num_inference_steps, strength)
            sample = self.scheduler.add_noise(start, noise, timesteps[:1].repeat(count))
        self.num_timesteps = len(timesteps)
        for index, timestep in enumerate(timesteps):
            predicted = denoise(self.scheduler.scale_model_input(sample, timestep).numpy(), float(timestep))
            sample = self.scheduler.step(torch.from_numpy(predicted), timestep, sample, **step_options).prev_sample
            if callback_on_step_end:
                sample = (callback_on_step_end(self, index, timestep, {"latents": sample}) or {}).get("latents", sample)
        return self._output(sample, size, output_type)

    def close(self) -> None:
        """Frees the engines' memory. They load again if the pipeline is called again."""
        self._engines.close()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _guidance(self, asked: float | None) -> float:
        model = self._manifest.model
        if model.guidance_built_in and asked not in (None, model.guidance):
            title = f"The guidance is {model.guidance:g}, not {asked:g}"
            evidence = "This model takes it as an input, which is built into the engine."
            self._warn(Finding("guidance-built-in", "configuration", title, evidence, "Leave it out.", "warning"))
        return model.guidance if asked is None else asked

    def _last_timesteps(self, steps: int, strength: float) -> Any:
        """The timesteps that img2img runs at this strength. Where diffusers would run none, this runs one."""
        skipped = (steps - max(1, int(steps * strength))) * self.scheduler.order
        if hasattr(self.scheduler, "set_begin_index"):
            self.scheduler.set_begin_index(skipped)
        return self.scheduler.timesteps[skipped:]

    def _size(self, width: int | None, height: int | None, pictures: list[Any]) -> Size:
        sizes = [size_to_draw(self._latents.size_of(each), self._manifest) for each in pictures[:1]]
        sizes += self._manifest.sizes
        fitting = (size for size in sizes if width in (None, size.width) and height in (None, size.height))
        size = next(fitting, Size(width or sizes[0].width, height or sizes[0].height))
        step = self._manifest.model.pixels_per_latent
        _require(size.width % step == size.height % step == 0, f"The width and the height must be multiples of {step}")
        return size

    def _output(self, latents: torch.Tensor, size: Size, output_type: str) -> Output:
        return Output(latents if output_type == "latent" else self._latents.decode(latents, size, output_type))


def open_pipeline(
    export: Path,
    backend: str,
    start_worker: StartWorker | None = None,
    model: ModelWeights | None = None,
    with_loras: WithLoras | None = None,
) -> Pipeline:
    """Opens an export as a pipeline. With `start_worker`, the engines run in a worker and not in this process."""
    bridge = functools.partial(BridgedRuntime, backend, export, start_worker) if start_worker else None
    return Pipeline(Engines(export, backend, bridge).use(model), with_loras=with_loras)


def _require(condition: bool, rule: str) -> None:
    if not condition:
        raise failure("argument-invalid", "configuration", rule)
