"""An export's UNet engines, called as ComfyUI calls its own UNet."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from ..protocol.findings import failure
from ..protocol.manifest import Component
from ..protocol.model import FAMILY_TITLES
from ..protocol.shapes import CHUNK_ROOM, PROMPT_TOKENS, Shape, Size
from .engine import WeightSource
from .engines import DeliveredEngines

Tensors = dict[str, torch.Tensor]
ORDINARY_LOADER = "Use the checkpoint's own MODEL output for this workflow."


class CompiledUnet(torch.nn.Module):
    """Stands in for ComfyUI's UNet. It has no parameters, so ComfyUI finds nothing in it to move or patch."""

    dtype = torch.float32  # of the engines' inputs, whatever the precision inside

    def __init__(self, engines: DeliveredEngines, weights: WeightSource | None = None) -> None:
        """Several of these may share swappable `engines`, each with its own `weights`."""
        super().__init__()
        self.engines, self._weights, self._has_run = engines, weights, False

    def forward(
        self,
        x: torch.Tensor,
        timesteps: torch.Tensor,
        context: torch.Tensor,
        y: torch.Tensor | None = None,
        control: Any = None,
        transformer_options: dict[str, Any] | None = None,
        **_: Any,
    ) -> torch.Tensor:
        _require_unpatched(control, transformer_options or {})
        scale = self.engines.manifest.model.pixels_per_latent
        part = self.engines.part_for(Size(x.shape[3] * scale, x.shape[2] * scale), len(x))
        self._require_same_family(part, context)
        given = {"x": x, "timesteps": timesteps, "context": context, "y": y}
        inputs = {spec.name: tensor for spec in part.inputs if (tensor := given[spec.name]) is not None}
        pieces = list(_pieces(inputs, part.profile.min, part.profile.max))
        engine = self.engines.loaded(part, x.device, self._weights)
        result = torch.cat([engine.run(piece)[:count] for piece, count in pieces])
        if self._weights and not self._has_run:  # only once, since looking waits for the GPU
            _require_finite(result, inputs, part)
            self._has_run = True
        return result

    def _require_same_family(self, part: Component, context: torch.Tensor) -> None:
        width = next(spec.shape[-1] for spec in part.inputs if spec.name == "context")
        if context.shape[-1] != width:
            title = "The text encoder is of another family than the engine"
            evidence = f"It gives {context.shape[-1]} values a token, and the engine takes {width}."
            fix = f"Load an {FAMILY_TITLES[self.engines.manifest.model.family]} checkpoint."
            raise failure("engine-wrong-shape", "engine-mismatch", title, evidence, fix)


def _require_finite(result: torch.Tensor, inputs: Tensors, part: Component) -> None:
    """No check has seen the weights that ComfyUI gives an engine, and an overflow would only show as black."""
    if not result.isfinite().all() and all(each.isfinite().all() for each in inputs.values()):
        title = f"This checkpoint, with its LoRAs, gives NaN in the engine's {part.precision}"
        fix = "Lower the LoRAs' strengths, or rebuild the engine in SD Kiln with --precision fp32 and send it again."
        raise failure("engine-not-finite", "numerics", title, "The picture would be black.", fix)


def _require_unpatched(control: Any, options: dict[str, Any]) -> None:
    """Refuses ControlNets and patches, which an engine would silently leave out of the picture."""
    if control is not None:
        title, evidence = "A compiled UNet cannot take a ControlNet", "Its layers have no inputs for one."
        raise failure("engine-fixed", "configuration", title, evidence, ORDINARY_LOADER)
    places = [name for kind in ("patches", "patches_replace") for name, to in options.get(kind, {}).items() if to]
    wrappers = options.get("wrappers", {}).get("diffusion_model", {})  # ComfyUI's UNet calls these itself
    if places := places + [str(name or "a wrapper") for name, to in wrappers.items() if to]:
        title = "A compiled UNet cannot be patched, as IP-Adapter, FreeU and the like do"
        raise failure("engine-fixed", "configuration", title, f"A node set {', '.join(places)}.", ORDINARY_LOADER)


def _pieces(inputs: Tensors, least: Shape, most: Shape) -> Iterator[tuple[Tensors, int]]:
    """Splits the inputs into batches that the engine takes, each with the number of rows that are not padding."""
    longest = most.tokens or PROMPT_TOKENS
    rows = most.batch if inputs["context"].shape[1] <= longest else 1
    for start in range(0, len(inputs["x"]), rows):
        piece = {name: tensor[start : start + rows] for name, tensor in inputs.items()}
        piece["context"] = _unrepeated(piece["context"], longest)
        if (count := len(piece["x"])) < least.batch:
            piece = {name: torch.cat([tensor, *[tensor[:1]] * (least.batch - count)]) for name, tensor in piece.items()}
        yield piece, count


def _unrepeated(context: torch.Tensor, longest: int) -> torch.Tensor:
    """Undoes ComfyUI's repeating of prompts up to a common length for batching, which does not change attention."""
    if (length := context.shape[1]) <= longest:
        return context
    periods = (period for period in range(PROMPT_TOKENS, length, PROMPT_TOKENS) if not length % period)
    own = next((period for period in periods if torch.equal(context[:, period:], context[:, :-period])), length)
    if own > longest:
        needed, room = (math.ceil(tokens / PROMPT_TOKENS) * CHUNK_ROOM for tokens in (own, longest))
        title, evidence = "A prompt is too long for this engine", f"It needs {needed} tokens, and there are {room}."
        fix = f"Shorten it, or rebuild the engine in SD Kiln for {needed} tokens and send it again."
        raise failure("prompt-too-long", "shape-out-of-range", title, evidence, fix)
    return context[:, :own]
