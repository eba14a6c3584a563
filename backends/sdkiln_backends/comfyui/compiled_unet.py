"""An export's UNet engines, called as ComfyUI calls its own UNet."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ..protocol.findings import failure
from ..protocol.manifest import Component, Manifest
from ..protocol.shapes import CHUNK_ROOM, PROMPT_TOKENS, Shape, Size
from .engine import TorchEngine
from .library import import_runtime

Tensors = dict[str, torch.Tensor]
_ORDINARY_LOADER = "Use the checkpoint's own MODEL output for this workflow."


class CompiledUnet(torch.nn.Module):
    """Stands in for ComfyUI's UNet. It has no parameters, so ComfyUI finds nothing in it to move or patch."""

    dtype = torch.float32  # of the engines' inputs, whatever the precision inside

    def __init__(self, folder: Path, manifest: Manifest, node_folder: Path, make_room: Callable[[int], None]) -> None:
        super().__init__()
        self._folder, self._manifest, self._make_room = folder, manifest, make_room
        self._trt = import_runtime(node_folder, manifest.target.version)
        self._engine: TorchEngine | None = None

    @property
    def working_bytes(self) -> int:
        return self._engine.working_bytes if self._engine else 0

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
        part = self._part_for(x)
        self._require_same_family(part, context)
        given = {"x": x, "timesteps": timesteps, "context": context, "y": y}
        inputs = {spec.name: tensor for spec in part.inputs if (tensor := given[spec.name]) is not None}
        pieces = list(_pieces(inputs, part.profile.min, part.profile.max))
        engine = self._loaded(part, x.device)
        return torch.cat([engine.run(piece)[:count] for piece, count in pieces])

    def _part_for(self, x: torch.Tensor) -> Component:
        scale = self._manifest.model.pixels_per_latent
        size = Size(x.shape[3] * scale, x.shape[2] * scale)
        if not any(part.profile.holds_size(size) for part in self._manifest.denoisers):
            fix = f"Choose one of its sizes, or rebuild it in SD Kiln with {size} added and send it again."
            title, evidence = f"This engine was not built for {size}", f"It makes {self._manifest.sizes_text}."
            raise failure("size-not-built", "shape-out-of-range", title, evidence, fix)
        if self._engine and self._engine.part.profile.holds_size(size):  # changing engines takes seconds
            return self._engine.part
        return self._manifest.component("denoise", size, len(x))

    def _require_same_family(self, part: Component, context: torch.Tensor) -> None:
        width = next(spec.shape[-1] for spec in part.inputs if spec.name == "context")
        if context.shape[-1] != width:
            title, fix = "The text encoder is of another family than the engine", "Load the engine's own checkpoint."
            evidence = f"It gives {context.shape[-1]} values a token, and {self._manifest.model.name} takes {width}."
            raise failure("engine-wrong-shape", "engine-mismatch", title, evidence, fix)

    def _loaded(self, part: Component, device: torch.device) -> TorchEngine:
        if not (self._engine and self._engine.part == part and self._engine.device == device):
            self._engine = None  # first, so that two are never on the GPU
            self._make_room(self._manifest.files[part.engine].size)
            self._engine = TorchEngine(self._trt, self._folder, part, device)
        return self._engine


def _require_unpatched(control: Any, options: dict[str, Any]) -> None:
    """Refuses ControlNets and patches, which an engine would silently leave out of the picture."""
    if control is not None:
        title, evidence = "A compiled UNet cannot take a ControlNet", "Its layers have no inputs for one."
        raise failure("engine-fixed", "configuration", title, evidence, _ORDINARY_LOADER)
    if places := [name for kind in ("patches", "patches_replace") for name, to in options.get(kind, {}).items() if to]:
        title = "A compiled UNet cannot be patched, as IP-Adapter, FreeU and the like do"
        raise failure("engine-fixed", "configuration", title, f"A node set {', '.join(places)}.", _ORDINARY_LOADER)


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
