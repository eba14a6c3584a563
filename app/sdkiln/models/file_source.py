"""Where a model's files are read from."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class FileSource(Protocol):
    """A folder or repository whose files are read by name. Names use forward slashes."""

    @property
    def variants(self) -> tuple[str, ...]:
        """The weight variants to prefer, best first. "" is the plain one."""

    def names(self, folder: str) -> list[str]:
        """The files directly inside `folder`, without the folder's name."""

    def is_file(self, name: str) -> bool: ...

    def size(self, name: str) -> int: ...

    def head(self, name: str, count: int) -> bytes:
        """Up to `count` bytes from the start."""

    def path(self, name: str) -> Path: ...


@dataclass(frozen=True)
class LocalFolder:
    root: Path
    only: Collection[str] | None = None
    variants: tuple[str, ...] = ("", "fp16")

    def names(self, folder: str) -> list[str]:
        place = self.root / folder
        files = [path for path in place.iterdir() if path.is_file()] if os.path.isdir(place) else []  # noqa: PTH112
        wanted = (path for path in files if self.only is None or path.relative_to(self.root).as_posix() in self.only)
        return sorted(path.name for path in wanted)

    def is_file(self, name: str) -> bool:
        return os.path.isfile(self.path(name))  # noqa: PTH113 - never raises

    def size(self, name: str) -> int:
        return self.path(name).stat().st_size

    def head(self, name: str, count: int) -> bytes:
        with self.path(name).open("rb") as file:
            return file.read(count)

    def path(self, name: str) -> Path:
        return self.root / name
