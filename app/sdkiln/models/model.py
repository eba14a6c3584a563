"""A model that can be exported, and the refusal of one that cannot."""

from dataclasses import dataclass
from pathlib import Path

from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.manifest import ModelFacts
from sdkiln_backends.protocol.model import Family, Network, Role, Size, Weights
from sdkiln_backends.protocol.records import Json

PICK_A_CHECKPOINT = "Choose a whole SD 1.5 or SDXL checkpoint: a .safetensors file of 2 GB or more, or its folder."
DOWNLOAD_AGAIN = "Download it again, and compare its size with the one on the download page."


@dataclass(frozen=True)
class Part:
    config: Json
    weights: Weights

    @property
    def parameters(self) -> int:
        return sum(tensor.elements for tensor in self.weights.values())


@dataclass(frozen=True)
class Model:
    facts: ModelFacts
    parts: dict[Role, Part]
    tokenizer_files: dict[str, Path]  # by their names in an export
    files: list[str]  # all that it uses, by their names in its source

    def networks(self, sizes: list[Size]) -> list[Network]:
        """In the order that txt2img uses them. Text encoders serve every size."""
        return [
            Network(self.facts.family, role, part.config, size, self.facts.pixels_per_latent)
            for role, part in self.parts.items()
            for size in ([None] if role.startswith("text") else sizes)
        ]


class UnusableModelError(KilnError):
    """Says what the file is: `kind` is what `inspect` reports."""

    def __init__(self, kind: str, code: str, title: str, evidence: str, fix: str, family: Family | None = None) -> None:
        super().__init__(Finding(code, "bad-model-file", title, evidence, fix))
        self.kind, self.family = kind, family


def other_family(name: str, what: str, evidence: str) -> UnusableModelError:
    title, fix = f"{name} is {what}, which SD Kiln does not export", "Choose an SD 1.5 or SDXL model."
    return UnusableModelError("checkpoint", "model-family-unsupported", title, evidence, fix)


def other_variant(name: str, what: str, evidence: str, family: Family | None) -> UnusableModelError:
    title, fix = f"{name} is {what}, which SD Kiln does not export", "Choose the ordinary txt2img version of the model."
    return UnusableModelError("checkpoint", "model-variant-unsupported", title, evidence, fix, family)


def require_txt2img_channels(name: str, channels: object, family: Family) -> None:
    if channels != 4:
        what = "an inpainting model" if channels == 9 else "a model that works from an input picture"
        raise other_variant(name, what, f"Its UNet takes {channels} channels, and txt2img gives 4.", family)
