"""A copy of a LoRA under kohya's names, however the original named them.

ComfyUI passes over names that it does not know, and does not read PEFT's alphas. Beside a baked engine, which holds
the UNet's layers already, the copy has only the text encoders'.
"""

import itertools
import json
import struct
from pathlib import Path

from sdkiln.models.companions import lora_files, read_companion
from sdkiln.models.lora_file import layer_alpha, read_lora
from sdkiln.models.model import ITEM_BYTES, Model
from sdkiln_backends.protocol.model import StoredTensor
from sdkiln_backends.protocol.sharing import read_range
from sdkiln_backends.protocol.spec import spec_of


def needs_no_copy(lora: str) -> bool:
    """Whether ComfyUI applies this LoRA as we do: it is one file, with kohya's names and alphas other than 0."""
    path = lora_files(lora)[0]
    layers = read_lora(path.name, read_companion(path)).layers
    return path == Path(lora) and all(
        each.stem.startswith(spec_of(each.role).kohya_prefixes) and layer_alpha(each) for each in layers
    )


def lora_copy(model: Model, only_text: bool) -> bytes:
    """Returns the layers of the model's one LoRA, as the bytes of a safetensors file."""
    tensors: dict[str, tuple[str, tuple[int, ...], bytes]] = {}
    for role, part in model.parts.items():
        spec = spec_of(role)
        is_text = spec.purpose == "encode-text"
        if only_text and not is_text:
            continue
        for name, weight in part.weights.items():
            for change in weight.changes:
                prefix = spec.kohya_prefixes[-1 if is_text and model.facts.family == "sdxl" else 0]
                stem = prefix + name.removesuffix(".weight").replace(".", "_")
                kinds = ("lora_down", "lora_mid", "lora_up") if change.middle else ("lora_down", "lora_up")
                for kind, factor in zip(kinds, change.factors, strict=True):
                    tensors[f"{stem}.{kind}.weight"] = factor.dtype, factor.shape, _values(factor)
                tensors[f"{stem}.alpha"] = "F32", (), struct.pack("<f", change.scale * change.down.shape[0])
    ordered = sorted(tensors.items(), key=lambda item: -ITEM_BYTES[item[1][0]])  # which keeps each aligned
    ends = itertools.accumulate(len(data) for _, (_, _, data) in ordered)
    index = {
        name: {"dtype": dtype, "shape": shape, "data_offsets": [end - len(data), end]}
        for (name, (dtype, shape, data)), end in zip(ordered, ends, strict=True)
    }
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    return b"".join([struct.pack("<Q", len(header)), header, *(data for _, (_, _, data) in ordered)])


def _values(tensor: StoredTensor) -> bytes:
    stored = read_range(Path(tensor.file), tensor.offset, tensor.length)
    if not tensor.strides:
        return stored
    width = ITEM_BYTES[tensor.dtype]
    axes = ([at * step for at in range(side)] for side, step in zip(tensor.shape, tensor.strides, strict=True))
    return b"".join(stored[width * at : width * (at + 1)] for at in map(sum, itertools.product(*axes)))
