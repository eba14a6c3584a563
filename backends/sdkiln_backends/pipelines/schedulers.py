"""Makes diffusers' schedulers from the config that an export carries."""

from collections.abc import Callable
from typing import Any

import diffusers

from ..protocol.findings import Finding
from ..protocol.manifest import ModelFacts
from ..protocol.samplers import SAMPLERS

_A1111_TITLES = {"PNDMScheduler": "PLMS", "UniPCMultistepScheduler": "UniPC", "HeunDiscreteScheduler": "Heun"}


def make_scheduler(model: ModelFacts, sampler: str | None, warn: Callable[[Finding], None]) -> Any:
    """Makes the scheduler of the named sampler, or else the model's own."""
    config = dict(model.scheduler)
    if model.family == "sd15":  # diffusers' pipeline mends these two in old configs
        config |= {key: value for key, value in (("steps_offset", 1), ("clip_sample", False)) if key in config}
    if sampler:
        return getattr(diffusers, SAMPLERS[sampler].scheduler).from_config(config | SAMPLERS[sampler].options)
    name = str(config.get("_class_name"))
    try:
        kind = getattr(diffusers, name, None) if name.endswith("Scheduler") else None
        if kind is None or not hasattr(kind, "scale_model_input"):
            raise ImportError(f"diffusers has no Stable Diffusion scheduler called {name}.")
        scheduler = kind.from_config(config)
    except ImportError as error:  # some need scipy or torchsde
        title = f"Euler is used in place of the model's own sampler, {name}"
        warn(Finding("sampler-replaced", "missing-dependency", title, str(error).strip(), "Name a sampler.", "warning"))
        return make_scheduler(model, "euler", warn)
    if model.family == "sd15":
        scheduler.register_to_config(steps_offset=1, clip_sample=False)
    return scheduler


def sampler_title(scheduler: Any) -> str:
    """The scheduler's name in A1111, or else the name of its class."""
    name = type(scheduler).__name__
    for sampler in SAMPLERS.values():
        if sampler.scheduler == name and all(scheduler.config.get(k) == v for k, v in sampler.options.items()):
            return sampler.title
    return _A1111_TITLES.get(name, name.removesuffix("Scheduler"))
