"""The parts of a model, and where their weights lie."""

import math
from dataclasses import dataclass
from typing import Literal

from .records import Json

Family = Literal["sd15", "sdxl"]
Prediction = Literal["epsilon", "v_prediction"]
Role = Literal["text_encoder", "text_encoder_2", "unet", "vae_decoder"]
Precision = Literal["fp16", "bf16", "fp32"]

FAMILY_TITLES: dict[Family, str] = {"sd15": "SD 1.5", "sdxl": "SDXL"}
ROLE_TITLES: dict[Role, str] = {
    "text_encoder": "text encoder",
    "text_encoder_2": "second text encoder",
    "unet": "UNet",
    "vae_decoder": "VAE decoder",
}
PROMPT_TOKENS = 77
GUIDANCE_BATCH = 2
FP16_LIMIT = 65504.0
EMBEDDED_GUIDANCE = 8.0  # for an LCM whose UNet takes its guidance as an input


@dataclass(frozen=True)
class Size:
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


@dataclass(frozen=True)
class StoredTensor:
    """A run of bytes in one of the user's files. `dtype` is spelt as safetensors spells it."""

    file: str
    offset: int
    length: int
    dtype: str
    shape: tuple[int, ...]
    transposed: bool = False
    strides: tuple[int, ...] = ()  # in values, where they do not lie row by row
    changes: "tuple[LowRank, ...]" = ()  # to be added to it

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def pieces(self) -> "list[StoredTensor]":
        """All that is read for its values."""
        return [self, *(factor for change in self.changes for factor in change.factors)]


@dataclass(frozen=True)
class LowRank:
    """One layer of a LoRA: `scale` times the product of its factors."""

    down: StoredTensor
    up: StoredTensor
    scale: float
    middle: StoredTensor | None = None  # some LoCons keep the kernel here

    @property
    def factors(self) -> list[StoredTensor]:
        return [self.down, *filter(None, [self.middle]), self.up]


Weights = dict[str, StoredTensor]


@dataclass(frozen=True)
class LoraFile:
    """A LoRA under its own names, for the check."""

    tensors: Weights
    strength: float
    settings: dict[str, Json]  # PEFT's, by part, or under "" for all


@dataclass(frozen=True)
class Network:
    """One part of a model at one size, without weights or precision. Text encoders have no size."""

    family: Family
    role: Role
    config: Json
    size: Size | None
    pixels_per_latent: int

    @property
    def name(self) -> str:
        return f"{self.role}-{self.size}" if self.size else self.role

    @property
    def title(self) -> str:
        return component_title(self.role, self.size)

    @property
    def batch(self) -> int:
        return GUIDANCE_BATCH if self.role == "unet" else 1

    @property
    def latent_sides(self) -> tuple[int, int]:
        """Height, then width, as tensors have them."""
        assert self.size
        return self.size.height // self.pixels_per_latent, self.size.width // self.pixels_per_latent


def component_title(role: Role, size: Size | None) -> str:
    return f"{ROLE_TITLES[role]} at {size}" if size else ROLE_TITLES[role]
