"""Locks that the operating system releases when their holder dies."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout


@contextlib.contextmanager
def holding(path: Path, wait: float = 0) -> Iterator[bool]:
    """Holds the lock during the block. Yields whether it was acquired within `wait` seconds."""
    lock = FileLock(path)
    with contextlib.suppress(Timeout):
        lock.acquire(timeout=wait, poll_interval=0.01)
    try:
        yield lock.is_locked
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    """Tests the lock by taking it for an instant, so a real holder must be ready to wait."""
    with holding(path) as free:
        return not free
