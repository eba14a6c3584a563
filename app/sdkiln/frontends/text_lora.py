"""A LoRA's text-encoder layers as a file of their own, under kohya's names, however the original named them.

An engine holds only the UNet, so ComfyUI must apply these itself, and it passes over names that it does not know.
"""

import itertools
import json
import struct
from pathlib import Path

from sdkiln.models.model import ITEM_BYTES, Model
from sdkiln_backends.protocol.model import StoredTensor
from sdkiln_backends.protocol.sharing import read_range
from sdkiln_backends.protocol.spec import spec_of


def text_lora(model: Model) -> bytes:
    """Returns the text-encoder layers of the model's one LoRA, as the bytes of a safetensors file."""
    tensors: dict[str, tuple[str, tuple[int, ...], bytes]] = {}
    for role, part in model.parts.items():
        spec = spec_of(role)
        for name, weight in part.weights.items() if spec.purpose == "encode-text" else ():
            prefix = spec.kohya_prefixes[0 if model.facts.family == "sd15" else -1]
            stem = prefix + name.removesuffix(".weight").replace(".", "_")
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
    stored = read_range(Path(tensor.file), tensor.offset, tensor.length)
    if not tensor.strides:
        return stored
    width = ITEM_BYTES[tensor.dtype]
    axes = ([at * step for at in range(side)] for side, step in zip(tensor.shape, tensor.strides, strict=True))
    return b"".join(stored[width * at : width * (at + 1)] for at in map(sum, itertools.product(*axes)))
