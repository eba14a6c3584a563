"""Hugging Face repositories as a source. Only configs and headers are read here; a job downloads the rest."""

import os
import re
import urllib.parse
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TypeVar

from sdkiln.models.file_source import FileSource, LocalFolder
from sdkiln_backends.protocol.findings import KilnError, failure
from sdkiln_backends.protocol.hub import explain_refusal, patiently
from sdkiln_backends.protocol.steps import Download

Value = TypeVar("Value")

_NAME = r"\w[\w.-]*"
_ID = re.compile(rf"(?P<repository>{_NAME}/{_NAME})(?:/(?P<entry>.+?))?/?", re.ASCII)
_LINK = re.compile(
    rf"(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/(?P<repository>{_NAME}/{_NAME})"
    r"(?:/(?:blob|resolve|tree)/(?P<revision>refs/pr/\d+|[^/?#]+)(?:/(?P<entry>[^?#]+?))?)?/?(?:[?#].*)?",
    re.ASCII,
)
_MODEL_SUFFIXES = (".safetensors", ".ckpt", ".bin", ".pt", ".pth", ".gguf", ".json")
_TIMEOUT_SECONDS, _LONGEST_WAIT = 15, 10


@dataclass(frozen=True)
class HubName:
    repository: str
    revision: str = "main"
    entry: str = ""  # a file or folder inside it


def hub_name(text: str) -> HubName | None:
    """Parses a Hugging Face id or link. Returns None for what looks like a mistyped path, which must not be sent."""
    if link := _LINK.fullmatch(text):
        revision, entry = map(urllib.parse.unquote, (link["revision"] or "main", link["entry"] or ""))
        return HubName(link["repository"], revision, entry)
    named = _ID.fullmatch(text)
    if not named or named["repository"].lower().endswith(_MODEL_SUFFIXES) or Path(text.split("/")[0]).is_dir():
        return None
    return HubName(named["repository"], entry=named["entry"] or "")


@dataclass(frozen=True)
class HubRepository:
    repository: str
    revision: str
    sizes: dict[str, int | None]  # a mirror may list files without sizes
    variants: tuple[str, ...] = ("fp16", "")  # fp16 is half the download
    _heads: dict[str, bytes] = field(default_factory=dict)

    def names(self, folder: str) -> list[str]:
        paths = map(PurePosixPath, self.sizes)
        return sorted(path.name for path in paths if path.parent == PurePosixPath(folder))

    def is_file(self, name: str) -> bool:
        return name in self.sizes

    def size(self, name: str) -> int:
        from huggingface_hub import get_hf_file_metadata

        if self.sizes[name] is None:
            found = _ask(self.repository, lambda: get_hf_file_metadata(self._url(name), timeout=_TIMEOUT_SECONDS))
            self.sizes[name] = found.size
        return self.sizes[name] or 0

    def head(self, name: str, count: int) -> bytes:
        count = min(count, self.size(name))
        if len(self._heads.get(name, b"")) < count:
            self._heads[name] = _ask(self.repository, lambda: self._fetch(name, count))
        return self._heads.get(name, b"")[:count]

    def path(self, name: str) -> Path:
        return Path(self.repository, name)

    def _url(self, name: str) -> str:
        from huggingface_hub import hf_hub_url

        return hf_hub_url(self.repository, name, revision=self.revision)

    def _fetch(self, name: str, count: int) -> bytes:
        from huggingface_hub import get_session
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

        headers = {**build_hf_headers(), "Range": f"bytes=0-{count - 1}"}
        data = bytearray()
        with get_session().stream("GET", self._url(name), headers=headers, timeout=_TIMEOUT_SECONDS) as response:
            hf_raise_for_status(response)
            for piece in response.iter_bytes():
                data += piece
                if len(data) >= count:  # a mirror may ignore the range
                    break
        return bytes(data)


def open_repository(name: HubName) -> FileSource:
    """Opens the repository, or with no connection, the part of it that was downloaded before."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import HfApi

    try:
        info = _ask(
            name.repository,
            lambda: HfApi().model_info(
                name.repository, revision=name.revision, files_metadata=True, timeout=_TIMEOUT_SECONDS
            ),
            name.revision,
        )
    except KilnError as error:
        if error.finding.code in ("hub-unreachable", "hub-busy") and (snapshot := _downloaded_before(name)):
            return LocalFolder(snapshot)
        raise
    sizes = {file.rfilename: file.size for file in info.siblings or [] if _stays_inside(file.rfilename)}
    return HubRepository(name.repository, info.sha or name.revision, sizes)


def require_access(download: Download) -> None:
    """Raises KilnError unless this machine may download the files that another one has chosen, or has them."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    largest = max(download.sizes, key=download.sizes.__getitem__)
    if not try_to_load_from_cache(download.repository, largest, revision=download.revision):
        url = hf_hub_url(download.repository, largest, revision=download.revision)
        _ask(download.repository, lambda: get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS))


def download_folder() -> Path:
    """The download folder: Hugging Face's own cache, so that other programs share what is downloaded."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).absolute()


def cached_name(path: Path) -> str | None:
    """The repository's name, for its folder in Hugging Face's cache or for a snapshot in that."""
    folder = path.parent.parent if path.parent.name == "snapshots" else path
    return folder.name.rpartition("--")[2] if folder.name.startswith("models--") else None


def _downloaded_before(name: HubName) -> Path | None:
    snapshots = download_folder() / "--".join(["models", *name.repository.split("/")]) / "snapshots"
    if (snapshots / name.revision).is_dir():
        return snapshots / name.revision
    # A download by commit leaves no note of its branch, so the newest stands for the default one.
    found = snapshots.iterdir() if snapshots.is_dir() and name.revision == "main" else ()
    return max(found, key=lambda path: path.stat().st_mtime, default=None)


def _stays_inside(name: str) -> bool:
    path = PureWindowsPath(name)
    return not path.anchor and ".." not in path.parts


def _ask(repository: str, request: Callable[[], Value], revision: str = "main") -> Value:
    from huggingface_hub import errors

    try:
        return patiently(request, _LONGEST_WAIT)
    except errors.HFValidationError as error:
        title = f"{repository} is neither a file here nor the name of a Hugging Face repository"
        raise failure("model-not-found", "model-access", title, str(error), "Check the spelling.") from error
    except Exception as error:  # the HTTP client's errors share no base class with the library's
        if refusal := explain_refusal(error, repository, revision):
            raise KilnError(refusal) from error
        fix = "Check the connection and any proxy settings, or download the model yourself and give its path."
        title = f"Hugging Face could not be reached for {repository}"
        raise failure("hub-unreachable", "model-access", title, f"{type(error).__name__}: {error}", fix) from error
