"""The locks on the device. A window that keeps engines loaded unloads them as soon as a job asks."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from sdkiln.jobs.queue import LOCK_PATIENCE
from sdkiln.system.locks import holding
from sdkiln.system.paths import home

_UNLOADING_PATIENCE = 30  # a window that has been suspended must not hold up the queue for good


def loaded_lock() -> Path:
    """The lock that is held while engines are kept loaded."""
    return home() / "engines.lock"


def job_claim() -> Path:
    """The lock that is held while a job that needs the device runs."""
    return home() / "device.lock"


@contextlib.contextmanager
def taking_device() -> Iterator[None]:
    with holding(job_claim(), LOCK_PATIENCE), holding(loaded_lock(), _UNLOADING_PATIENCE):
        yield
