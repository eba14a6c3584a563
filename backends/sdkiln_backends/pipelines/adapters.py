"""diffusers' methods for LoRAs, over a swappable export."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ..protocol.findings import failure
from ..protocol.manifest import ModelWeights
from .engines import Engines

# Gives the export's weights with these files added at these strengths. Raises KilnError for a baked export.
WithLoras = Callable[[list[tuple[str, float]]], ModelWeights]
_USUAL_NAME = "pytorch_lora_weights.safetensors"


class Adapters:
    """LoRAs that are loaded here come on top of those that the export was made with."""

    def __init__(self, engines: Engines, with_loras: WithLoras | None) -> None:
        self._engines, self._with_loras = engines, with_loras
        self._files: dict[str, str] = {}
        self._strengths: dict[str, float] = {}  # of the active ones

    def load_lora_weights(
        self,
        pretrained_model_name_or_path_or_dict: str | os.PathLike[str],
        adapter_name: str | None = None,
        *,
        weight_name: str | None = None,
    ) -> None:
        """Loads a LoRA from a file, a folder or Hugging Face. As in diffusers, it becomes the only active one."""
        name = adapter_name or f"default_{len(self._files)}"
        if name in self._files:
            raise _invalid(f"There is already a LoRA called {name!r}", "Give this one another adapter_name.")
        self._activate({name: 1.0}, self._files | {name: _find(pretrained_model_name_or_path_or_dict, weight_name)})

    def set_adapters(
        self, adapter_names: str | Sequence[str], adapter_weights: float | Sequence[float | None] | None = None
    ) -> None:
        """Makes these LoRAs the active ones, at these strengths."""
        names = [adapter_names] if isinstance(adapter_names, str) else list(adapter_names)
        given = list(adapter_weights) if isinstance(adapter_weights, Sequence) else [adapter_weights] * len(names)
        strengths = [1.0 if each is None else each for each in given]
        if unknown := [name for name in names if name not in self._files]:
            raise _invalid(f"No LoRA called {unknown[0]!r} is loaded", f"Choose from {list(self._files)}.")
        if len(strengths) != len(names) or not all(isinstance(each, (int, float)) for each in strengths):
            raise _invalid(
                "Each LoRA takes one number as its strength", "Give one number, or a list with one for each."
            )
        self._activate(dict(zip(names, strengths, strict=True)), self._files)

    def get_active_adapters(self) -> list[str]:
        return list(self._strengths)

    def unload_lora_weights(self) -> None:
        if self._files:
            self._activate({}, {})

    def _activate(self, strengths: dict[str, float], files: dict[str, str]) -> None:
        assert self._with_loras
        self._engines.use(self._with_loras([(files[name], strength) for name, strength in strengths.items()]))
        self._strengths, self._files = strengths, files


def _find(place: object, weight_name: str | None) -> str:
    if not isinstance(place, (str, os.PathLike)):
        raise _invalid("A LoRA is loaded from its file", "Save the tensors with safetensors, and give the path.")
    path = Path(place).expanduser()
    if path.exists() or path.is_absolute() or path.suffix in (".safetensors", ".pt", ".bin") or len(path.parts) != 2:
        return str((path / weight_name if weight_name and not path.is_file() else path).absolute())
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(path.as_posix(), weight_name or _USUAL_NAME))


def _invalid(title: str, fix: str) -> Exception:
    return failure("argument-invalid", "configuration", title, fix=fix)
