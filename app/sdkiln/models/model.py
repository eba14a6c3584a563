"""A model that can be exported, and the refusal of one that cannot."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.manifest import ModelFacts
from sdkiln_backends.protocol.model import GUIDANCE_BATCH, Family, LoraFile, Network, Role, Size, StoredTensor, Weights
from sdkiln_backends.protocol.records import Json
from sdkiln_backends.protocol.shapes import PROMPT_TOKENS, Profile, Shape

PICK_A_CHECKPOINT = "Choose a whole SD 1.5 or SDXL checkpoint: a file of 2 GB or more, or its folder."
DOWNLOAD_AGAIN = "Download it again, and compare its size with the one on the download page."
ITEM_BYTES = {"F64": 8, "I64": 8, "F32": 4, "I32": 4, "F16": 2, "BF16": 2, "I16": 2}
ITEM_BYTES |= dict.fromkeys(("F8_E4M3", "F8_E5M2", "I8", "U8", "BOOL"), 1)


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
    notes: list[Finding] = field(default_factory=list)  # on how it is read
    loras: list[LoraFile] = field(default_factory=list)

    def noting(self, note: Finding) -> "Model":
        return replace(self, notes=[*self.notes, note])

    @property
    def pieces(self) -> list[StoredTensor]:
        return [piece for part in self.parts.values() for tensor in part.weights.values() for piece in tensor.pieces]

    def networks(self, sizes: list[Size]) -> list[Network]:
        """Each at one fixed shape, in the order that txt2img uses them. Text encoders serve every size."""

        def shapes(role: Role) -> list[Shape]:
            if role.startswith("text"):
                return [Shape(1, None, None, PROMPT_TOKENS)]
            batch, tokens = (GUIDANCE_BATCH, PROMPT_TOKENS) if role == "unet" else (1, None)
            return [Shape(batch, size.height, size.width, tokens) for size in sizes]

        return [
            Network(self.facts.family, role, part.config, Profile.fixed(shape), self.facts.pixels_per_latent)
            for role, part in self.parts.items()
            for shape in shapes(role)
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
