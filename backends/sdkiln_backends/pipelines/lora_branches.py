"""LoRAs for the PyTorch reference, as the side branches that they were trained as.

Engines get theirs merged into the weights, by names that the app works out. Nothing of that is used here, on
purpose: this goes from each layer to the names that trainers give it, so a fault in either route shows in the check.
"""

import functools
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..protocol.findings import failure
from ..protocol.model import LoraFile, Network, Weights
from ..protocol.spec import spec_for
from ..weights.reader import WeightReader

_ENDINGS = (
    (".lora_down.weight", ".lora_up.weight"),
    (".lora_A.weight", ".lora_B.weight"),
    (".lora_A.default.weight", ".lora_B.default.weight"),
    (".lora.down.weight", ".lora.up.weight"),
    ("_lora.down.weight", "_lora.up.weight"),
    (".lora_linear_layer.down.weight", ".lora_linear_layer.up.weight"),
)


def attach_loras(module: Any, network: Network, loras: list[LoraFile], weights: Weights) -> None:
    """Hooks the LoRAs onto the module. Raises KilnError if they reach other layers here than in `weights`."""
    if not loras or not network.spec.kohya_prefixes:
        return
    original = _original_names(module) if network.spec.purpose == "denoise" else {}
    readers = [WeightReader(lora.tensors, "LoRA") for lora in loras]
    for path, layer in module.named_modules():
        if not isinstance(layer, (torch.nn.Linear, torch.nn.Conv2d)):
            continue
        name, branches = network.spec.weight_name(f"{path}.weight"), 0
        stems = set(_stems(network, name.removesuffix(".weight"), original.get(layer)))
        for (lora, reader), stem, (down, up) in itertools.product(zip(loras, readers, strict=True), stems, _ENDINGS):
            if stem + down in lora.tensors:
                scale = lora.strength * _scale(lora, reader, network, stem, lora.tensors[stem + down].shape[0])
                keys = [key for key in (stem + down, f"{stem}.lora_mid.weight", stem + up) if key in lora.tensors]
                layer.register_forward_hook(functools.partial(_add_branch, list(map(reader.stored, keys)), scale))
                branches += 1
        if branches != len(weights[name].changes):
            raise failure(
                "lora-disputed",
                "numerics",
                f"The build and the check disagree on which layers of the {network.title} a LoRA changes",
                f"At {path}, the build found {len(weights[name].changes)} and the check {branches}.",
                "Report it with a support bundle. Saving the LoRA with kohya's names may get round it.",
            )


def _add_branch(factors: list[Any], scale: float, layer: Any, inputs: tuple[Any, ...], output: Any) -> Any:
    down, *middle, up = (torch.from_numpy(factor.astype(np.float32)) for factor in factors)
    if isinstance(layer, torch.nn.Linear):
        return output + scale * functional.linear(functional.linear(inputs[0], down.flatten(1)), up.flatten(1))
    narrow = functional.conv2d(inputs[0], down.flatten(1)[..., None, None]) if middle else inputs[0]
    kernel = (middle[0] if middle else down).reshape(len(down), -1, *layer.kernel_size)
    narrow = functional.conv2d(narrow, kernel, stride=layer.stride, padding=layer.padding)
    return output + scale * functional.conv2d(narrow, up.flatten(1)[..., None, None])


def _scale(lora: LoraFile, reader: WeightReader, network: Network, stem: str, rank: int) -> float:
    if f"{stem}.alpha" in lora.tensors:
        return (float(reader.stored(f"{stem}.alpha").reshape(-1)[0]) or rank) / rank
    settings = lora.settings.get(network.role) or lora.settings.get("") or {}
    path = re.sub(rf"^({network.role}\.|diffusion_model\.)?(base_model\.model\.)?", "", stem)
    own = (alpha for key, alpha in (settings.get("alpha_pattern") or {}).items() if _peft_pattern(key).match(path))
    alpha: float = next(own, settings.get("lora_alpha", rank))
    return alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)


@functools.lru_cache(maxsize=4096)
def _peft_pattern(key: str) -> Any:
    """The expression that PEFT makes of a key, in RE2, which no pattern in a file can keep busy."""
    import re2  # late, since a backend's own environment may lack it

    return re2.compile(rf"(.*\.)?({key})$")


def _stems(network: Network, path: str, original: str | None) -> Iterator[str]:
    """Every name that a LoRA file may have for the layer."""
    paths = {path, path.removeprefix("text_model."), original or path}
    paths |= {re.sub(r"\.(to_[qkv]|to_out)(\.0)?$", r".processor.\1", path), path.removesuffix(".0")}
    paths |= {re.sub(r"\.([qkv]|out)_proj$", r".to_\1", each) for each in paths}
    owners = [f"{network.role}.", *(["", "diffusion_model."] if network.spec.purpose == "denoise" else [])]
    for each in paths:
        yield from (prefix + each.replace(".", "_") for prefix in network.spec.kohya_prefixes)
        bare = [""] if network.spec is spec_for("encode-text") and each.startswith("text_model.") else []
        for owner in owners + bare:
            yield from (owner + each, f"{owner}base_model.model.{each}")


def _original_names(module: Any) -> dict[Any, str]:
    """Each layer's name in Stability's UNet, which numbers its blocks in the order that they run."""
    inputs, outputs = [[module.conv_in]], []
    for block in module.down_blocks:
        inputs += _stages(block) + [[sampler] for sampler in block.downsamplers or ()]
    for block in module.up_blocks:
        outputs += _stages(block)
        outputs[-1] += block.upsamplers or ()
    first, second = module.mid_block.resnets
    places = {"middle_block": [first, *module.mid_block.attentions, second]}
    for side, stages in (("input", inputs), ("output", outputs)):
        places |= {f"{side}_blocks.{number}": stage for number, stage in enumerate(stages)}
    names = {module.conv_out: "out.2"}
    embeddings = {"time_embed": module.time_embedding, "label_emb.0": getattr(module, "add_embedding", None)}
    for name, embedding in embeddings.items():
        names |= {embedding.linear_1: f"{name}.0", embedding.linear_2: f"{name}.2"} if embedding else {}
    for place, stage in places.items():
        for slot, part in enumerate(stage):
            own = {"conv1": "in_layers.2", "conv2": "out_layers.3", "time_emb_proj": "emb_layers.1"}
            own |= {"conv_shortcut": "skip_connection", "conv": "op" if place.startswith("input") else "conv"}
            for path, layer in part.named_modules():
                names[layer] = f"{place}.{slot}.{own.get(path, path)}".rstrip(".")
    return names


def _stages(block: Any) -> list[list[Any]]:
    attentions = list(getattr(block, "attentions", ()))
    return [[resnet, *attentions[index : index + 1]] for index, resnet in enumerate(block.resnets)]
