"""The files of a LoRA or a VAE that the user names beside the model. The weights come first, then any config."""

import os
from pathlib import Path

from sdkiln.models.adjustments import Adjustments
from sdkiln.models.file_source import LocalFolder
from sdkiln.models.header import Header, read_tensor_file
from sdkiln_backends.protocol.findings import failure

_PEFT_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_TRAINER_WEIGHTS = ("pytorch_lora_weights.safetensors", "pytorch_lora_weights.bin")
_VAE_WEIGHTS = tuple(f"diffusion_pytorch_model{end}" for end in (".safetensors", ".fp16.safetensors", ".bin"))


def lora_files(place: str) -> list[Path]:
    path = _weights(Path(place), "LoRA", (*_PEFT_WEIGHTS, *_TRAINER_WEIGHTS))
    return _with_config(path, _PEFT_WEIGHTS, "adapter_config.json")


def vae_files(place: str) -> list[Path]:
    path = _weights(Path(place), "VAE", (*_VAE_WEIGHTS, *(f"vae/{name}" for name in _VAE_WEIGHTS)))
    return _with_config(path, _VAE_WEIGHTS, "config.json")


def companion_files(chosen: Adjustments) -> dict[str, list[Path]]:
    """By the place that the user named."""
    loras = {lora.file: lora_files(lora.file) for lora in chosen.loras}
    return loras | ({chosen.vae: vae_files(chosen.vae)} if chosen.vae else {})


def read_companion(path: Path) -> Header:
    return read_tensor_file(LocalFolder(path.parent), path.name)


def _weights(place: Path, what: str, usual_names: tuple[str, ...]) -> Path:
    if found := next(filter(os.path.isfile, (place, *(place / name for name in usual_names))), None):
        return found
    fix = f"It must be a file on this machine. Check the path, or name it again with --{what.lower()}."
    raise failure(f"{what.lower()}-not-found", "model-access", f"There is no {what} at {place}", fix=fix)


def _with_config(path: Path, library_names: tuple[str, ...], config_name: str) -> list[Path]:
    """A config in a folder of loose downloads belongs to something else."""
    config = path.with_name(config_name)
    return [path, config] if path.name in library_names and config.is_file() else [path]
