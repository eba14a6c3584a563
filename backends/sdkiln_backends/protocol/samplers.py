"""The samplers that can be chosen by name."""

import re
from dataclasses import dataclass, field

from .findings import failure
from .records import Json


@dataclass(frozen=True)
class Sampler:
    title: str  # as A1111 writes it
    scheduler: str  # diffusers' class
    options: Json = field(default_factory=dict)


DEFAULT_STEPS = 25
DEFAULT_STRENGTH = 0.75  # of img2img, as in A1111
_DPM_2M = {"algorithm_type": "dpmsolver++", "solver_order": 2, "use_karras_sigmas": True}
SAMPLERS = {
    "euler": Sampler("Euler", "EulerDiscreteScheduler", {"use_karras_sigmas": False}),
    "euler-a": Sampler("Euler a", "EulerAncestralDiscreteScheduler"),
    "dpmpp-2m-karras": Sampler("DPM++ 2M Karras", "DPMSolverMultistepScheduler", _DPM_2M),
    "ddim": Sampler("DDIM", "DDIMScheduler", {"clip_sample": False}),
    "lcm": Sampler("LCM", "LCMScheduler", {"clip_sample": False}),
}


def sampler_named(text: str) -> str:
    """Finds the key of SAMPLERS for a sampler's name, however a front end spells it."""

    def bare(name: str) -> str:
        return re.sub(r"[^a-z0-9]", "", name.lower().replace("++", "pp").replace("ancestral", "a"))

    for key in SAMPLERS:
        if bare(key) == bare(text):
            return key
    fix = f"Choose one of {', '.join(SAMPLERS)}, or leave it out for the model's own."
    raise failure("sampler-unknown", "configuration", f"There is no sampler called {text!r}", fix=fix)
