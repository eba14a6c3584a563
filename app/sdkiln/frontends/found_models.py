"""Finds the checkpoints in the model folders, with the previews beside them. No model file is opened."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sdkiln.exports.catalogue import matches
from sdkiln.models.app_configs import json_text, read_text
from sdkiln.models.configs import INDEX_NAME
from sdkiln.models.model_folders import HUGGING_FACE, ModelFolder
from sdkiln.models.programs import real_path
from sdkiln_backends.protocol.spec import spec_for
from sdkiln_backends.protocol.units import GIB

_PREVIEW_ENDINGS = [f"{middle}.{kind}" for middle in (".preview", "") for kind in ("png", "jpg", "jpeg", "webp", "gif")]
_PIPELINES = {"StableDiffusionPipeline", "StableDiffusionXLPipeline"}
_SMALLEST_HUB_CHECKPOINT = 1.5 * GIB
_HUB_WEIGHT_NAMES = ("model", "diffusion_pytorch_model")  # how libraries name weights that are no checkpoint
_DEEPEST = 6


@dataclass(frozen=True)
class FoundModel:
    path: Path
    name: str
    source: str
    bytes: int  # 0 for a folder
    preview: Path | None


def found_models(folders: Iterable[ModelFolder]) -> list[FoundModel]:
    """Lists the models in these folders, sorted by name. A file that several folders link to is listed once."""
    seen: set[object] = set()
    models: list[FoundModel] = []
    for folder in folders:
        is_hub = folder.source == HUGGING_FACE
        models += _in_hub_cache(folder.path) if is_hub else _walk(folder.path, folder.source, seen)
    return sorted(models, key=lambda model: model.name.casefold())


def search_models(models: Iterable[FoundModel], query: str) -> list[FoundModel]:
    return [model for model in models if matches(f"{model.name} {model.source} {model.path.parent.name}", query)]


def preview_of(model: Path) -> Path | None:
    beside = (model.parent / f"{model.stem}{ending}" for ending in _PREVIEW_ENDINGS)
    return next((path for path in beside if os.path.isfile(path)), None)  # noqa: PTH113 - never raises


def _walk(folder: Path, source: str, seen: set[object], depth: int = 0) -> Iterator[FoundModel]:
    real = real_path(folder)
    if real in seen or depth > _DEEPEST:  # links can loop
        return
    seen.add(real)
    try:
        with os.scandir(folder) as listing:
            children = {child.name.lower(): child for child in listing if not child.name.startswith(".")}
    except OSError:
        return
    if INDEX_NAME in children:
        yield FoundModel(folder, folder.name, source, 0, preview_of(folder))
        return
    for name, child in children.items():
        stem, path = name.removesuffix(".safetensors").removesuffix(".ckpt"), Path(child.path)
        with contextlib.suppress(OSError):
            if child.is_dir():
                yield from _walk(path, source, seen, depth + 1)
            elif stem != name and not stem.endswith(".vae"):
                target = real_path(path) if child.is_symlink() else os.path.normcase(Path(real, child.name))
                if target not in seen:
                    seen.add(target)
                    previews = (Path(children[stem + end].path) for end in _PREVIEW_ENDINGS if stem + end in children)
                    yield FoundModel(path, path.stem, source, child.stat().st_size, next(previews, None))


def _in_hub_cache(cache: Path) -> Iterator[FoundModel]:
    for repository in cache.glob("models--*--*"):
        with contextlib.suppress(OSError, ValueError):
            snapshots = repository / "snapshots"
            main = read_text(repository / "refs" / "main").strip()
            snapshot = snapshots / main if main else max(snapshots.iterdir(), key=os.path.getmtime)
            is_pipeline = json_text(snapshot / INDEX_NAME, "_class_name") in _PIPELINES
            if is_pipeline and any(snapshot.glob(f"{spec_for('denoise').folder}/*.safetensors")):
                name = repository.name.removeprefix("models--").replace("--", "/", 1)
                yield FoundModel(repository if main else snapshot, name, HUGGING_FACE, 0, None)
            for file in snapshot.glob("*.safetensors"):
                size = file.stat().st_size
                if size >= _SMALLEST_HUB_CHECKPOINT and not file.name.startswith(_HUB_WEIGHT_NAMES):
                    yield FoundModel(file, file.stem, HUGGING_FACE, size, preview_of(file))
