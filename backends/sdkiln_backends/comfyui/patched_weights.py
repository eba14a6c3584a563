"""The UNet weights of a ComfyUI model with its LoRAs and merges, as a swappable engine takes them."""

import functools
from typing import Any

import comfy.lora  # type: ignore[import-not-found]
import comfy.utils  # type: ignore[import-not-found]
import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..protocol.findings import KilnError, failure
from ..protocol.manifest import Component
from ..protocol.model import FAMILY_TITLES, Family
from ..tensorrt.refit import RefittableEngine
from ..weights.slots import Slots

_PREFIX = "diffusion_model."
_TORCH_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
# A token for each live object. An engine remembers tokens, so it keeps no old checkpoint or LoRA in memory.
_TOKENS: Any = WeakIdKeyDictionary()


class PatchedWeights:
    """Reads from a ModelPatcher without loading it, so that ComfyUI's own UNet stays where it is."""

    def __init__(self, patcher: Any, slots: Slots, family: Family) -> None:
        """Raises KilnError unless the model has exactly the engine's weights."""
        names = comfy.utils.unet_to_diffusers(patcher.model.model_config.unet_config)
        self._patcher, self._slots = patcher, slots
        self._keys = {name: _PREFIX + names.get(name, name) for name in slots}
        if difference := self._difference():
            raise misfit(family, difference)
        checkpoint = _identity(patcher.model)
        self._unpatched = dict.fromkeys(slots, (checkpoint, ()))
        self._origins = {
            name: (checkpoint, _identity(patcher.patches.get(key, []))) for name, key in self._keys.items()
        }

    def send_to(self, engine: RefittableEngine, part: Component) -> None:
        if engine.holds(self._origins):
            return
        # Asked for each time, since ComfyUI replaces the tensors whenever it loads or unloads the model itself.
        read = functools.partial(self._read, self._patcher.get_key_patches(_PREFIX), _TORCH_TYPES[part.precision])
        if engine.is_empty:  # the first refit holds every weight at once, and unpatched ones need no copy
            engine.refit(self._unpatched, functools.partial(read, False))
        engine.refit(self._origins, functools.partial(read, True))

    def _read(self, sources: dict[str, Any], dtype: torch.dtype, with_patches: bool, name: str) -> Any:
        key = self._keys[name]
        (weight, convert), *patches = sources[key]
        patches = patches if with_patches else []
        if patches or weight.dtype != dtype:
            values = convert(weight.to("cpu", torch.float32, copy=True), inplace=True)
            values = comfy.lora.calculate_weight(patches, values, key)
        else:
            values = convert(weight)
        if _squeezed(values.shape) != _squeezed(self._slots[name]):
            title, fix = "A LoRA changes the shape of a layer, which an engine cannot follow", "Leave that LoRA out."
            raise failure("engine-fixed", "configuration", title, f"{key} becomes {list(values.shape)}.", fix)
        return values.detach().to("cpu", dtype).contiguous().flatten().view(torch.uint8).numpy()  # numpy has no bf16

    def _difference(self) -> str | None:
        shapes = {key: source[0][0].shape for key, source in self._patcher.get_key_patches(_PREFIX).items()}
        for name, key in self._keys.items():
            if key not in shapes:
                return f"It has no {name}."
            if _squeezed(shape := shapes.pop(key)) != _squeezed(self._slots[name]):
                return f"Its {name} has the shape {list(shape)}, and the engine's {list(self._slots[name])}."
        others = (key for key in shapes if key.endswith(".weight"))  # and not a quantised layer's scales
        return next((f"The engine has no {key.removeprefix(_PREFIX)}." for key in others), None)


def misfit(family: Family, evidence: str) -> KilnError:
    title = f"This engine is for {FAMILY_TITLES[family]} models, and does not fit the one that it was given"
    fix = f"Load an ordinary {FAMILY_TITLES[family]} checkpoint, or choose an engine for this one's family."
    return failure("model-misfit", "engine-mismatch", title, evidence, fix)


def _squeezed(shape: Any) -> list[int]:
    """A 1x1 convolution and a linear layer are the same numbers."""
    return [side for side in shape if side != 1]


def _identity(value: Any) -> object:
    """Something that is equal for two patches if they have the same strengths and the very same tensors.

    A LoRA loader that runs again wraps the tensors that it has kept in new adapters, which therefore do not count.
    """
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return tuple(map(_identity, value))
    if hasattr(value, "calculate_weight") and hasattr(value, "weights"):
        return type(value), _identity(value.weights)
    try:
        return _TOKENS.setdefault(value, object())
    except TypeError:  # it takes no weak reference, so it always counts as changed
        return object()
