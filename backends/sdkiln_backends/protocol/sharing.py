"""File helpers. Windows will not rename, replace or delete a file while a reader or a virus scanner has it open."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

Value = TypeVar("Value")
PATIENCE = 10.0 if sys.platform == "win32" else 0.0


def when_free(change: Callable[..., Value], *arguments: Any, **options: Any) -> Value:
    """Calls `change`, retrying while another program has the file open, as in `when_free(partial.replace, path)`."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return change(*arguments, **options)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.02)


@contextlib.contextmanager
def replacing(path: Path, partial_name: str) -> Iterator[Path]:
    """Yields a file to write beside `path`, and renames it to `path` unless the block raises."""
    partial = path.with_name(partial_name)
    try:
        yield partial
        when_free(partial.replace, path)
    finally:
        when_free(partial.unlink, missing_ok=True)


def read_range(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)
