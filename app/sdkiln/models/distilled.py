"""Turbo, Lightning and LCM models, which draw in a few steps and are spoilt by guidance.

Their tensors are like any other model's, so a config or a name has to tell.
"""

import re
from dataclasses import dataclass, replace

from sdkiln.models.adjustments import Distillation
from sdkiln.models.model import Model
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.model import EMBEDDED_GUIDANCE


@dataclass(frozen=True)
class _Kind:
    title: str
    scheduler: str
    in_model_name: str
    in_lora_name: str  # stricter, since LoRAs also draw cars and weather


_KINDS: dict[Distillation, _Kind] = {
    "lcm": _Kind("LCM", "LCMScheduler", r"\blcm\b", r"\blcm\b"),
    "lightning": _Kind("Lightning", "EulerDiscreteScheduler", r"(\b|xl)lightning\b", r"lightning \d+ steps?\b"),
    "turbo": _Kind("Turbo", "EulerAncestralDiscreteScheduler", r"(\b|xl)turbo\b", r"\bsd ?xl turbo\b"),
}
_STEPS = 4
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")


def with_distillation(model: Model, chosen: Distillation | None) -> Model:
    facts, embeds = model.facts, bool(model.part_for("denoise").config.get("time_cond_proj_dim"))
    if embeds:
        title = f"This model takes its guidance as an input, and {EMBEDDED_GUIDANCE:g} is built in"
        facts = replace(facts, guidance=EMBEDDED_GUIDANCE, guidance_built_in=True)
        model = replace(model, facts=facts).noting(Finding("guidance-built-in", "harmless", title, severity="info"))
    name, reason, words = (chosen, "You chose that.", _words(facts.name)) if chosen else _recognised(model, embeds)
    if name not in _KINDS:
        return model
    kind, stated = _KINDS[name], re.search(r"\b([1-9]|1[0-6]) steps?\b", words)
    steps = int(stated[1]) if stated else _STEPS
    spacing = {"clip_sample": False} if name == "lcm" else {"timestep_spacing": "trailing", "use_karras_sigmas": False}
    scheduler = facts.scheduler | spacing | {"_class_name": kind.scheduler}
    facts = replace(facts, scheduler=scheduler, steps=steps, guidance=facts.guidance if embeds else 1.0)
    guidance = "" if embeds else ", with guidance off"
    title = f"It is run as {kind.title}: {steps} {'steps' if steps > 1 else 'step'}{guidance}"
    fix = "" if chosen else "If it is an ordinary model, set --distilled none."
    return replace(model, facts=facts).noting(Finding("model-distilled", "harmless", title, reason, fix, "info"))


def _recognised(model: Model, embeds_guidance: bool) -> tuple[Distillation, str, str]:
    """Recognises a distilled model. Returns its kind, the reason, and the name's words, which may give its steps."""
    facts, own = model.facts, _words(model.facts.name)
    if embeds_guidance or facts.scheduler.get("_class_name") == "LCMScheduler":
        return "lcm", "Its config says so.", own
    for name, kind in _KINDS.items():
        for lora in facts.loras:
            if lora.strength > 0 and re.search(kind.in_lora_name, _words(lora.name)):
                return name, f"The name of the LoRA {lora.name} says so.", _words(lora.name)
        if re.search(kind.in_model_name, own):
            return name, "Its name says so.", own
    return "none", "", ""


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()
