"""Finds the folders in which the user's other programs keep checkpoints. It only ever reads."""

import configparser
import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sdkiln.library.app_configs import comfy_folders, json_text, named_path, read_text, webui_folders
from sdkiln.system.places import settings_root, usual_install_places
from sdkiln.system.settings import change_settings, read_settings
from sdkiln_backends.protocol.findings import failure

HUGGING_FACE, ADDED = "Hugging Face", "Your folder"
_PROMISING = re.compile(r"(?i)comfy|webui|forge|a1111|automatic|stabl|stabil|diffusion|^(sd|ai)\b|^(data|packages)$")
_SYSTEM_FOLDERS = ("windows", "appdata", "node_modules", "$recycle.bin", "programdata")
_DEEPEST, _MOST_CHILDREN = 4, 2000


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    source: str


def model_folders() -> list[ModelFolder]:
    """Those that exist. One that several programs share is named once."""
    added = [Path(text) for text in read_settings().model_folders]
    candidates = [*_from_settings_files()]
    for place in usual_install_places():
        candidates += _installed_under(place, 0)
    for folder in added:
        candidates += [*_folders_of(folder)] or [ModelFolder(folder, ADDED)]
    candidates.append(ModelFolder(_hub_cache(), HUGGING_FACE))
    found: dict[str, ModelFolder] = {}
    for candidate in candidates:
        if os.path.isdir(candidate.path):  # noqa: PTH112 - never raises
            found.setdefault(os.path.normcase(os.path.realpath(candidate.path)), candidate)
    return list(found.values())


def add_model_folder(folder: Path) -> None:
    """A program's own folder, or any that holds checkpoints."""
    if not folder.is_dir():
        raise failure("folder-not-found", "configuration", f"{folder} is not a folder", fix="Check the path.")
    change_settings(model_folders=list(dict.fromkeys([*read_settings().model_folders, str(folder)])))


def remove_model_folder(folder: Path) -> None:
    added = read_settings().model_folders
    if str(folder) not in added:
        evidence = f"The added ones are: {', '.join(added)}." if added else "None has been added."
        raise failure("folder-not-found", "configuration", f"{folder} is not a folder that was added", evidence)
    change_settings(model_folders=[text for text in added if text != str(folder)])


def _installed_under(folder: Path, depth: int) -> Iterator[ModelFolder]:
    """Every folder in a usual place is looked into, and below that only those with promising names."""
    if depth and (own := list(_folders_of(folder))):
        yield from own
        if not (folder / "Packages").is_dir():
            return
    with contextlib.suppress(OSError), os.scandir(folder) as children:
        for child, _ in zip(children if depth < _DEEPEST else (), range(_MOST_CHILDREN), strict=False):
            ordinary = not child.name.startswith(".") and child.name.lower() not in _SYSTEM_FOLDERS
            if ordinary and (not depth or _PROMISING.search(child.name)) and child.is_dir():
                yield from _installed_under(Path(child.path), depth + 1)


def _folders_of(program: Path) -> Iterator[ModelFolder]:
    def has(name: str) -> bool:
        return os.path.exists(program / name)  # noqa: PTH110 - never raises

    if has("models/checkpoints") or has("extra_model_paths.yaml"):
        own = [program / "models" / "checkpoints", program / "models" / "diffusers"]
        yield from (ModelFolder(path, "ComfyUI") for path in own + comfy_folders(program / "extra_model_paths.yaml"))
    if has("models/Stable-diffusion"):
        chosen = [path for name in ("webui-user.bat", "webui-user.sh") for path in webui_folders(program / name)]
        source = "Forge" if has("modules_forge") else "A1111"
        yield from (ModelFolder(path, source) for path in (program / "models" / "Stable-diffusion", *chosen))
    if has("Models/StableDiffusion") or has(".sm-portable") or has("StabilityMatrix.db"):
        models = named_path(program, json_text(program / "settings.json", "ModelDirectoryOverride") or "Models")
        yield ModelFolder(models / "StableDiffusion", "Stability Matrix")


def _from_settings_files() -> Iterator[ModelFolder]:
    root = settings_root()
    matrix, desktop = root / "StabilityMatrix", root / "ComfyUI"
    yield from _folders_of(named_path(matrix, json_text(matrix / "library.json", "LibraryPath")))
    yield from _folders_of(named_path(desktop, json_text(desktop / "config.json", "basePath")))
    yield from (ModelFolder(path, "ComfyUI") for path in comfy_folders(desktop / "extra_models_config.yaml"))
    comfy_cli = configparser.ConfigParser(interpolation=None)
    with contextlib.suppress(configparser.Error):
        comfy_cli.read_string(read_text(root / "comfy-cli" / "config.ini"))
        yield from _folders_of(named_path(root / "comfy-cli", comfy_cli.defaults().get("default_workspace", "")))


def _hub_cache() -> Path:
    """As huggingface_hub finds it, which takes too long to import."""
    variables, here = os.environ, Path.cwd()
    caches = named_path(here, variables.get("XDG_CACHE_HOME") or "~/.cache")
    hub_home = named_path(here, variables.get("HF_HOME") or str(caches / "huggingface"))
    return named_path(
        here, variables.get("HF_HUB_CACHE") or variables.get("HUGGINGFACE_HUB_CACHE") or str(hub_home / "hub")
    )
