"""The user's installs of ComfyUI, known from their files alone: nothing of theirs is run."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sdkiln.models.app_configs import comfy_folders, read_text
from sdkiln.models.programs import (
    desktop_folder,
    desktop_model_paths,
    has,
    is_comfyui,
    is_stability_matrix,
    is_webui,
    program_folders,
    programs_under,
    real_path,
)
from sdkiln.system.settings import read_settings
from sdkiln_backends.protocol.findings import Finding, KilnError, failure
from sdkiln_backends.protocol.packages import installed_packages

NO_WEBUI = "The TensorRT add-on of A1111 and Forge is tied to TensorRT 9, and cannot load current engines."
STOCK_LOADER = "ComfyUI_TensorRT"
PRACTICE_NOT_FOR_COMFYUI = Finding(
    "use-mismatch",
    "configuration",
    "ComfyUI cannot load the practice model",
    "Its text encoder and VAE are of no real kind.",
    "Export an SD 1.5 or SDXL checkpoint.",
)
_PORTABLE_PYTHON = "python_embeded"  # as ComfyUI spells it
_VIRTUAL_ENVIRONMENTS = (".venv", "venv", "env")
_NAME_IT = "Name its folder, the one with custom_nodes in it, with --comfyui."


@dataclass(frozen=True)
class ComfyUI:
    folder: Path  # it holds models, custom_nodes and user
    kind: str

    @property
    def title(self) -> str:
        return f"{self.folder} ({self.kind})"

    @property
    def has_stock_loader(self) -> bool:
        nodes = (self.folder / "custom_nodes").glob("*/tensorrt_loader.py")
        return any(not node.parent.name.endswith(".disabled") for node in nodes)

    def model_folders(self, kind: str) -> list[Path]:
        """Every folder in which this ComfyUI looks for that kind of model."""
        configs = [self.folder / "extra_model_paths.yaml"]
        if self.kind == "Desktop":
            configs.append(desktop_model_paths())
        return [self.folder / "models" / kind, *(path for config in configs for path in comfy_folders(config, [kind]))]

    def python_release(self) -> str | None:
        """Its Python's release, such as "3.12", from its environment's file names or else its newest .pyc file."""
        names: list[str] = []
        if environment := self._environment():
            names += re.findall(r"(?m)^version(?:_info)?\s*=\s*(\S+)", read_text(environment / "pyvenv.cfg"))
            names += [path.name for found in ("python3*.dll", "lib/python3.*") for path in environment.glob(found)]
        compiled = sorted(self.folder.glob("__pycache__/folder_paths.*.pyc"), key=os.path.getmtime, reverse=True)
        minors = (re.search(r"3\.?(\d\d?)\b", name) for name in [*names, *(path.name for path in compiled)])
        return next((f"3.{minor[1]}" for minor in minors if minor), None)

    def packages(self) -> dict[str, str] | None:
        """The packages in its Python environment, or None if that was not found."""
        environment = self._environment()
        return installed_packages(list(map(str, _site_folders(environment)))) if environment else None

    def _environment(self) -> Path | None:
        own = [self.folder.parent / _PORTABLE_PYTHON, *(self.folder / name for name in _VIRTUAL_ENVIRONMENTS)]
        if found := next(filter(_site_folders, own), None):
            return found
        others = [self.folder.parent / name for name in _VIRTUAL_ENVIRONMENTS]
        others += map(Path, filter(None, read_text(Path.home() / ".conda" / "environments.txt").split("\n")))
        running_it = [
            environment
            for environment in dict.fromkeys(others)
            if any(any(site.glob("comfyui_frontend_package-*")) for site in _site_folders(environment))
        ]
        return running_it[0] if len(running_it) == 1 else None


def comfyui_installs() -> list[ComfyUI]:
    added = (program for text in read_settings().model_folders for program in programs_under(Path(text)))
    return _installs([*program_folders(), *added])


def find_comfyui(named: Path | None) -> ComfyUI:
    """Finds the ComfyUI at or under `named`, or else this machine's only one."""
    if named and named.name in ("main.py", "custom_nodes", "models", _PORTABLE_PYTHON):
        named = named.parent
    found = _installs(programs_under(named)) if named else comfyui_installs()
    if len(found) > 1:
        title, evidence = f"There are {len(found)} installs of ComfyUI", "\n".join(each.title for each in found)
        raise failure("comfyui-ambiguous", "configuration", title, evidence, "Choose one with --comfyui.")
    if not found:
        raise _not_found(named)
    return found[0]


def _not_found(named: Path | None) -> KilnError:
    if named and any(map(is_webui, programs_under(named))):
        fix = "Use the engine in ComfyUI, in SD Kiln itself or from Python."
        return failure("webui-unsupported", "configuration", f"{named} is A1111 or Forge, not ComfyUI", NO_WEBUI, fix)
    title = f"There is no ComfyUI in {named}" if named else "No ComfyUI was found on this machine"
    return failure("comfyui-not-found", "configuration", title, "" if named else NO_WEBUI, _NAME_IT)


def _installs(programs: Iterable[Path]) -> list[ComfyUI]:
    found: dict[str, ComfyUI] = {}
    for folder in programs:
        if is_comfyui(folder) and has(folder, "custom_nodes"):
            found.setdefault(real_path(folder), ComfyUI(folder, _kind(folder)))
    return list(found.values())


def _kind(folder: Path) -> str:
    if has(folder.parent, _PORTABLE_PYTHON):
        return "portable"
    if real_path(folder) == real_path(desktop_folder()):
        return "Desktop"
    return "Stability Matrix" if is_stability_matrix(folder.parent.parent) else "manual install"


def _site_folders(environment: Path) -> list[Path]:
    try:
        return [*environment.glob("Lib/site-packages"), *environment.glob("lib/python3.*/site-packages")]
    except OSError:
        return []
