"""Reads the layers in a LoRA file, whichever trainer named its tensors."""

import math
import re
import struct
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from sdkiln.models.header import Header
from sdkiln.models.model import DOWNLOAD_AGAIN, UnusableModelError
from sdkiln.models.peft_settings import peft_scale
from sdkiln.models.recognise import FAMILY_BY_CONTEXT_WIDTH, find_name
from sdkiln_backends.protocol.model import Family, Role, StoredTensor, Weights
from sdkiln_backends.protocol.records import Json
from sdkiln_backends.protocol.sharing import read_range
from sdkiln_backends.protocol.spec import spec_for, specs

_KEY = re.compile(
    r"(?P<stem>.+?)(?:\.(?P<alpha>alpha)|\.lora_(?P<kohya>down|up|mid|A|B)(?:\.default)?\.weight"
    r"|[._]lora(?:_linear_layer)?\.(?P<diffusers>down|up)\.weight)"
)
_OTHER_KINDS = (
    (r"dora_scale|lora_magnitude_vector", "a DoRA"),
    (r"\.hada_", "a LoHa"),
    (r"\.lokr_", "a LoKr"),
    (r"\.oft_", "an OFT"),
    (r"\.on_input$", "an (IA)³ adapter"),
    (r"\.[ab][12]\.weight$", "a GLoRA"),
    (r"\.(diff|diff_b|[wb]_norm)$", "a LyCORIS with whole-layer differences"),
    (r"^bundle_emb\.", "a LoRA with embeddings bundled in"),
    (r"^lora_controlnet|input_hint_block", "a Control-LoRA"),
)
_OTHER_FAMILIES = (
    (r"double_blocks|single_blocks|single_transformer_blocks", "Flux"),
    (r"joint_blocks|add_[qkv]_proj", "SD 3 or a model like it"),
    (r"^(transformer\.|lora_transformer_|(lora_unet_|diffusion_model\.)(blocks|layers)[._])", "a transformer model"),
    (r"motion_modules|temporal_transformer", "AnimateDiff"),
)
_SDXL_ONLY = "|".join(
    spec.lora_pattern for spec in specs().values() if spec.lora_pattern and spec.families == ("sdxl",)
)
# Layers that only one of the families has.
_SIGNS: dict[Family, str] = {
    "sdxl": rf"^(lora_te1_|{_SDXL_ONLY})|transformer_blocks[._][1-9]|add_embedding|label_emb",
    "sd15": r"^lora_te_|down_blocks[._]0[._]attentions|(up|down)_blocks[._]3|input_blocks[._][12][._]1[._]",
}
_NUMBER_FORMATS = {"F64": "<d", "F32": "<f", "F16": "<e", "I64": "<q", "I32": "<i"}


@dataclass(frozen=True)
class LoraLayer:
    stem: str  # as the file names it
    role: Role
    module_path: str  # the stem without the prefix that names its part
    down: StoredTensor
    up: StoredTensor
    middle: StoredTensor | None
    alpha: StoredTensor | None

    @property
    def path(self) -> str:
        """`module_path` with underscores for dots, since kohya's names do not tell them apart."""
        return self.module_path.replace(".", "_")

    @property
    def rank(self) -> int:
        return self.down.shape[0]


@dataclass(frozen=True)
class LoraContents:
    family: Family | None  # None if nothing in the file tells
    layers: list[LoraLayer]

    @property
    def layers_by_part(self) -> dict[str, int]:
        return dict(Counter(layer.role for layer in self.layers))


def read_lora(name: str, header: Header) -> LoraContents:
    """Reads a LoRA from its header alone. Raises UnusableModelError unless every tensor in it can be applied."""
    tensors = header.tensors
    family = _family(name, header)
    grouped: dict[str, Weights] = defaultdict(dict)
    for key, tensor in tensors.items():
        if not (found := _KEY.fullmatch(key)):
            raise _other_kind(name, key, tensors, family)
        factor = found["alpha"] or found["kohya"] or found["diffusers"]
        grouped[found["stem"]][{"A": "down", "B": "up"}.get(factor, factor)] = tensor
    return LoraContents(family, [_layer(name, stem, factors) for stem, factors in grouped.items()])


def layer_scale(name: str, layer: LoraLayer, settings: dict[str, Json]) -> float:
    """A layer's scale: alpha over the rank. With no alpha, or kohya's 0, it is 1."""
    if (alpha := layer_alpha(layer)) is not None:
        if not math.isfinite(alpha):
            raise _damaged(name, f"The alpha of {layer.stem} is {alpha}.")
        return alpha / layer.rank or 1.0
    own = settings.get(layer.role) or settings.get("")
    return peft_scale(own, layer.module_path, layer.rank) if own else 1.0


def layer_alpha(layer: LoraLayer) -> float | None:
    """The value of the layer's alpha tensor, if it has one."""
    if not (tensor := layer.alpha):
        return None
    data = read_range(Path(tensor.file), tensor.offset, tensor.length)
    # bf16 is the upper half of an fp32.
    form, data = ("<f", b"\0\0" + data) if tensor.dtype == "BF16" else (_NUMBER_FORMATS[tensor.dtype], data)
    return float(struct.unpack(form, data)[0])


def _layer(name: str, stem: str, factors: Weights) -> LoraLayer:
    down, up, middle, alpha = map(factors.get, ("down", "up", "mid", "alpha"))
    if not (down and up):
        raise _damaged(name, f"{stem} lacks one of its two matrices.")
    if min(len(down.shape), len(up.shape)) < 2 or not 0 < down.shape[0] == math.prod(up.shape[1:]):
        raise _damaged(name, f"The matrices of {stem} do not fit each other: {down.shape} and {up.shape}.")
    if not all("F" in factor.dtype for factor in (down, middle or down, up)):
        raise _other_kind(name, f"{stem}, which is quantised", {}, None)
    if alpha and (alpha.elements != 1 or alpha.dtype not in (*_NUMBER_FORMATS, "BF16")):
        raise _damaged(name, f"The alpha of {stem} is not one number in a type that SD Kiln reads.")
    owners = ((role, re.match(spec.lora_pattern, stem)) for role, spec in specs().items() if spec.lora_pattern)
    role, found = next((role, found) for role, found in owners if found)
    path = stem[found.end() :].removeprefix("base_model.model.")
    return LoraLayer(stem, role, path, down, up, middle, alpha)


def _family(name: str, header: Header) -> Family | None:
    tensors = header.tensors
    for pattern, what in _OTHER_FAMILIES:
        if marker := find_name(pattern, tensors):
            raise _other_family(name, what, f"It holds {marker}.")
    # The UNet's conditioning tells the families apart. A first text encoder is 768 wide in both of ours.
    # The groups are atomic, or a name that repeats these words would take time by the cube of its length.
    cross_attention = r"(?>.*?attn2)(?>.*?to_[kv])"
    first_encoder = rf"({spec_for('encode-text').lora_pattern})(?>.*?k_proj)"
    for pattern, known in ((cross_attention, FAMILY_BY_CONTEXT_WIDTH), (first_encoder, {})):
        reads_text = re.compile(rf"{pattern}.*(down|lora_A)\b").match
        width = next((t.shape[1] for key, t in tensors.items() if reads_text(key) and len(t.shape) > 1), 0)
        if width == 1024:
            raise _other_family(name, "SD 2", "It takes text conditioning 1024 wide.")
        if width == 1280:
            raise _other_family(name, "the SDXL refiner", "It takes text conditioning 1280 wide.")
        if width in known:
            return known[width]
    return next((family for family, sign in _SIGNS.items() if find_name(sign, tensors)), None)


def _other_family(name: str, what: str, evidence: str) -> UnusableModelError:
    title, fix = f"{name} is a LoRA for {what}", "Download its SD 1.5 or SDXL version, whichever the checkpoint is."
    return UnusableModelError("lora", "lora-family-unsupported", title, evidence, fix)


def _other_kind(name: str, key: str, tensors: Weights, family: Family | None) -> UnusableModelError:
    known = ((what, marker) for pattern, what in _OTHER_KINDS if (marker := find_name(pattern, tensors)))
    what, key = next(known, ("a kind of LoRA", key))
    title = f"{name} is {what} that SD Kiln cannot bake in"
    fix = "Use a plain LoRA or LoCon, or merge this one into the checkpoint in another program and export that."
    return UnusableModelError("lora", "lora-kind-unsupported", title, f"It holds {key}.", fix, family)


def _damaged(name: str, evidence: str) -> UnusableModelError:
    return UnusableModelError("lora", "lora-damaged", f"The LoRA {name} is damaged", evidence, DOWNLOAD_AGAIN)
