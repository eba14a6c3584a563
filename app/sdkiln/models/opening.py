"""From what the user typed to a Model: a file, a folder, a Hugging Face id, or the practice model."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from sdkiln.models.adjusting import adjusted
from sdkiln.models.adjustments import Adjustments
from sdkiln.models.configs import INDEX_NAME, inside
from sdkiln.models.file_source import FileSource, LocalFolder
from sdkiln.models.folder import read_folder
from sdkiln.models.hub import HubName, HubRepository, download_folder, hub_name, open_repository
from sdkiln.models.model import PICK_A_CHECKPOINT, Model, UnusableModelError
from sdkiln.models.single_file import read_single_file
from sdkiln.system.paths import typed_path, unquoted
from sdkiln_backends.protocol.findings import Finding, KilnError, failure
from sdkiln_backends.protocol.steps import Download
from sdkiln_resources import PRACTICE_MODEL

PRACTICE = "practice"
PRACTICE_NOTE = Finding(
    "practice-model",
    "harmless",
    "This is the practice model, not Stable Diffusion",
    "It is tiny, and draws only a circle, square or triangle in red, green, blue, yellow, purple or orange.",
    "For real pictures, export an SD 1.5 or SDXL checkpoint.",
    "info",
)


@dataclass(frozen=True)
class Location:
    """Enough to open the same model again, in another process."""

    text: str  # as a recipe records it
    name: str
    entry: str  # the file, or the folder, inside the root or the download
    root: Path | None = None
    download: Download | None = None
    adjustments: Adjustments = field(default_factory=Adjustments)


def find_model(typed: str, adjustments: Adjustments | None = None) -> tuple[Location, Model]:
    """Reads headers and configs only. Raises KilnError, and UnusableModelError where it knows what the file is."""
    location, model = find_as_stored(typed)
    location = replace(location, adjustments=adjustments or Adjustments())
    return location, _adjust(model, location)


def open_model(location: Location, downloaded: Path | None = None) -> Model:
    return _adjust(_open_as_stored(location, downloaded), location)


def find_as_stored(typed: str) -> tuple[Location, Model]:
    text, path = unquoted(typed), typed_path(typed)
    if not text:
        raise failure("model-not-found", "model-access", "No model was given", fix=PICK_A_CHECKPOINT)
    if text.lower() == PRACTICE or path == PRACTICE_MODEL:
        location = Location(PRACTICE, PRACTICE, "", PRACTICE_MODEL)
    elif os.path.lexists(path):
        location = _locate_on_disk(path)
    elif named := hub_name(text):
        return _find_on_hub(text, named)
    else:
        raise _not_found(path, text)
    return location, _open_as_stored(location)


def _adjust(model: Model, location: Location) -> Model:
    try:
        return adjusted(model, location.adjustments)
    except OSError as error:
        raise _unreadable(Path(error.filename or location.name).name, error) from error


def _open_as_stored(location: Location, downloaded: Path | None = None) -> Model:
    root = downloaded or location.root
    assert root
    try:
        return _read(LocalFolder(root, location.download.sizes if location.download else None), location)
    except OSError as error:
        raise _unreadable(location.name, error) from error


def _locate_on_disk(path: Path) -> Location:
    try:
        if path.is_dir():
            if (path / "snapshots").is_dir() and (path / "refs" / "main").is_file():  # in Hugging Face's cache
                snapshot = path / "snapshots" / (path / "refs" / "main").read_text().strip()
                return Location(str(path), path.name.rpartition("--")[2], "", snapshot)
            return Location(str(path), path.name, "", path)
        if not path.is_file():
            raise OSError("It is a broken link, or not an ordinary file")
    except OSError as error:
        raise _unreadable(path.name, error) from error
    if path.name == INDEX_NAME:
        return _locate_on_disk(path.parent)
    return Location(str(path), path.stem, path.name, path.parent)


def _find_on_hub(text: str, named: HubName) -> tuple[Location, Model]:
    source = open_repository(named)
    name = PurePosixPath(named.entry).name.removesuffix(".safetensors") or named.repository.partition("/")[2]
    location = Location(text, name, named.entry, source.root if isinstance(source, LocalFolder) else None)
    model = _read(source, location)
    if isinstance(source, HubRepository):
        sizes = {file: source.size(file) for file in model.files}
        location = replace(location, download=Download(source.repository, source.revision, sizes, download_folder()))
    return location, model


def _read(source: FileSource, location: Location) -> Model:
    if source.is_file(location.entry):
        return read_single_file(source, location.entry)
    names = source.names(location.entry)
    if location.entry and not names:
        fix = "Check the spelling, or choose the model again."
        raise failure("model-not-found", "model-access", f"There is no model at {location.text}", fix=fix)
    if INDEX_NAME in names:
        model = read_folder(source, location.entry, location.name)
        if location.text == PRACTICE:
            model = replace(model, facts=replace(model.facts, practice=True, guidance=3.0, check_prompt="a red circle"))
        return model
    by_format = ([name for name in names if name.lower().endswith(suffix)] for suffix in (".safetensors", ".ckpt"))
    candidates = next(filter(None, by_format), [])
    if len(candidates) == 1:
        return read_single_file(source, inside(location.entry, candidates[0]))
    if candidates:
        title, evidence = f"{location.name} holds {len(candidates)} model files", ", ".join(candidates[:12])
        fix = f"Name the one that you want, as in {location.text}/{candidates[0]}"
        raise UnusableModelError("folder", "model-ambiguous", title, f"Among them: {evidence}.", fix)
    evidence = f"It has neither {INDEX_NAME} nor a .safetensors or .ckpt file."
    raise UnusableModelError("folder", "model-unknown", f"{location.name} holds no model", evidence, PICK_A_CHECKPOINT)


def _not_found(path: Path, text: str) -> KilnError:
    if text.lower().startswith(("http://", "https://")):
        fix = "Download the model with your browser, then choose the file. Only Hugging Face links are fetched."
        return failure("model-not-found", "model-access", "That link is not a Hugging Face model", fix=fix)
    fix = f"Check the path, and put quotes around one with spaces. Or give a Hugging Face id, or `{PRACTICE}`."
    return failure("model-not-found", "model-access", f"There is no model at {path}", fix=fix)


def _unreadable(name: str, error: OSError) -> KilnError:
    fix = "Check its permissions, and that its drive is connected."
    return failure("model-unreadable", "model-access", f"{name} cannot be read", f"{error}.", fix)
