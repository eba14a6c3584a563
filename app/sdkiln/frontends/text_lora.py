"""A LoRA's text-encoder layers as a file of their own, under kohya's names, however the original named them.

An engine holds only the UNet, so ComfyUI must apply these itself, and it passes over names that it does not know.
"""

import itertools
import json
import struct
from pathlib import Path

from sdkiln.models.model import ITEM_BYTES, Model
from sdkiln_backends.protocol.model import Role, StoredTensor

_PREFIXES: dict[Role, str] = {"text_encoder": "lora_te1", "text_encoder_2": "lora_te2"}


def text_lora(model: Model) -> bytes:
    """As safetensors, from a model that has that one LoRA."""
    tensors: dict[str, tuple[str, tuple[int, ...], bytes]] = {}
    for role, prefix in _PREFIXES.items():
        for name, weight in model.parts[role].weights.items() if role in model.parts else ():
            stem = f"{'lora_te' if model.facts.family == 'sd15' else prefix}_{name.removesuffix('.weight')}"
            stem = stem.replace(".", "_")
            for change in weight.changes:
                for end, factor in (("lora_down", change.down), ("lora_up", change.up)):
                    tensors[f"{stem}.{end}.weight"] = factor.dtype, factor.shape, _values(factor)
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
    with Path(tensor.file).open("rb") as file:
        file.seek(tensor.offset)
        stored = file.read(tensor.length)
    if not tensor.strides:
        return stored
    width = ITEM_BYTES[tensor.dtype]
    axes = ([at * step for at in range(side)] for side, step in zip(tensor.shape, tensor.strides, strict=True))
    return b"".join(stored[width * at : width * (at + 1)] for at in map(sum, itertools.product(*axes)))
