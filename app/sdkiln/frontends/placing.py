"""The files that go into a ComfyUI, and how each is put there: whole or not at all, and never over the user's own."""

import contextlib
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sdkiln.machine.volumes import volume_of
from sdkiln.system.hashes import sha256_of
from sdkiln_backends.protocol.sharing import replacing, when_free
from sdkiln_backends.protocol.units import MIB, bytes_text

_PIECE = 16 * MIB
_PARTIAL_NAME = ".{}.partial"  # ComfyUI does not list such a file


@dataclass(frozen=True)
class FileToInstall:
    source: Path  # relative, for a model that has yet to be fetched
    place: Path
    size: int
    what: str
    lasting: bool = False  # its source is the user's own, so a symbolic link to it will do
    repository: str | None = None  # the Hugging Face repository of a relative source
    sha256: str | None = None  # of one of our own files, which is put there again if the one there differs

    @property
    def arrived(self) -> bool:
        with contextlib.suppress(OSError):
            return sha256_of(self.place) == self.sha256 if self.sha256 else self.place.exists()
        return False

    @property
    def text(self) -> str:
        copied = self.copied_bytes
        return f"a copy of {self.what}, {bytes_text(copied)}" if copied else f"a link to {self.what}"

    @property
    def copied_bytes(self) -> int:
        """The disk space that installing it takes, as far as can be told beforehand. A link takes none."""
        if self.arrived or (self.lasting and os.name != "nt"):
            return 0
        here, there = (volume_of("", path).id for path in (self.source, self.place))
        return 0 if here == there and self.source.is_absolute() else self.size


def same_file(one: Path, other: Path) -> bool:
    """Whether size and time match, as they do for a copy that `put` made. FAT rounds times to two seconds."""
    with contextlib.suppress(OSError):
        first, second = one.stat(), other.stat()
        return first.st_size == second.st_size and abs(first.st_mtime - second.st_mtime) <= 2
    return False


def put(source: Path, place: Path, lasting: bool, copied: Callable[[int], None]) -> None:
    """Links `source` to `place`, or else copies it. A symlink is preferred: a hard link changes the source's stamp."""
    source = source.resolve(strict=True)
    place.parent.mkdir(parents=True, exist_ok=True)
    if place.is_symlink() and not place.exists():  # ours, to a model that has moved since
        when_free(place.unlink)
    for link in (place.symlink_to, place.hardlink_to) if lasting else (place.hardlink_to,):
        with contextlib.suppress(OSError):
            link(source)
            return
    with replacing(place, _PARTIAL_NAME.format(place.name)) as partial:
        with source.open("rb") as reading, partial.open("wb") as writing:
            while piece := reading.read(_PIECE):
                copied(writing.write(piece))
        with contextlib.suppress(OSError):
            shutil.copystat(source, partial)


def write_whole(place: Path, data: bytes) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    with replacing(place, _PARTIAL_NAME.format(place.name)) as partial:
        partial.write_bytes(data)
