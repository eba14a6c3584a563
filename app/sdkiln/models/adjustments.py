"""What the user wants changed about a model before it is built, and how each choice may be typed."""

import os
import re
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from sdkiln.models.hub import hub_name
from sdkiln.system.paths import typed_path, unquoted
from sdkiln_backends.protocol.findings import failure

PredictionChoice = Literal["epsilon", "v_prediction", "v_prediction_ztsnr"]
Distillation = Literal["turbo", "lightning", "lcm", "none"]

STRONGEST = 100
_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?", re.IGNORECASE)
_PREDICTION = re.compile(r"(?P<epsilon>eps(ilon)?)|v(pred(iction)?)?(?P<zero>zt?snr|zero(terminal)?snr)?")


@dataclass(frozen=True)
class Lora:
    file: str
    strength: float = 1.0

    def __str__(self) -> str:
        return f"{self.file}:{self.strength!r}".removesuffix(".0")


@dataclass(frozen=True)
class Adjustments:
    """The user's changes to a model. None leaves a choice to the model's own files."""

    loras: list[Lora] = field(default_factory=list)
    vae: str | None = None
    prediction: PredictionChoice | None = None
    clip_skip: int | None = None
    distilled: Distillation | None = None

    def over(self, earlier: "Adjustments") -> "Adjustments":
        chosen = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) not in (None, [])}
        return replace(earlier, **chosen)

    def moved(self, places: dict[str, str]) -> "Adjustments":
        """A copy with each file's path replaced by its new one in `places`."""
        loras = [replace(lora, file=places.get(lora.file, lora.file)) for lora in self.loras]
        return replace(self, loras=loras, vae=self.vae and places.get(self.vae, self.vae))

    def as_options(self) -> list[str]:
        """The same choices as command-line arguments."""
        values: list[tuple[str, object]] = [("--lora", lora) for lora in self.loras]
        values += [("--vae", self.vae), ("--prediction", self.prediction)]
        values += [("--clip-skip", self.clip_skip), ("--distilled", self.distilled)]
        return [str(word) for flag, value in values if value for word in (flag, value)]


def parse_lora(typed: str) -> Lora:
    """Parses FILE[:STRENGTH]. A path may hold colons of its own, as after a drive's letter."""
    file, _, tail = unquoted(typed).rpartition(":")
    number = tail.strip().replace("\N{MINUS SIGN}", "-")
    if not file.strip() or os.path.lexists(typed_path(typed)):
        return Lora(str(typed_path(typed)))
    if _NUMBER.fullmatch(number) and abs(strength := float(number.replace(",", "."))) <= STRONGEST:
        return Lora(str(typed_path(file)), strength)
    if _NUMBER.fullmatch(number) or os.path.isfile(typed_path(file)):  # noqa: PTH113 - never raises
        fix = f"Give a number from -{STRONGEST} to {STRONGEST}, as in --lora style.safetensors:0.8"
        raise failure("argument-invalid", "configuration", f"A LoRA's strength cannot be {tail!r}", fix=fix)
    return Lora(str(typed_path(typed)))


def parse_vae(typed: str) -> str | None:
    """Parses --vae into an absolute path, or keeps a Hugging Face id or link as it was typed."""
    text, path = unquoted(typed), typed_path(typed)
    return (text if hub_name(text) and not os.path.lexists(path) else str(path)) if text else None


def parse_prediction(typed: str) -> PredictionChoice:
    if not (found := _PREDICTION.fullmatch(re.sub(r"[\W_]", "", typed.lower()))):
        fix = "Choose epsilon, v_prediction, or v_prediction_ztsnr for one with zero terminal SNR."
        raise failure("argument-invalid", "configuration", f"There is no prediction called {typed!r}", fix=fix)
    return "epsilon" if found["epsilon"] else "v_prediction_ztsnr" if found["zero"] else "v_prediction"
