"""Free space where SD Kiln writes."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from sdkiln.system.deadline import in_background
from sdkiln.system.paths import nearest_existing

_PATIENCE = 2


@dataclass(frozen=True)
class Volume:
    """The space on a folder's volume. The numbers are None if the volume did not answer."""

    purpose: str
    folder: Path
    free_bytes: int | None = None
    total_bytes: int | None = None
    id: int | None = None  # equal for folders on one volume


def volume_of(purpose: str, folder: Path) -> Volume:
    def measure() -> Volume:
        existing = nearest_existing(folder)
        usage = shutil.disk_usage(existing)
        return Volume(purpose, folder, usage.free, usage.total, existing.stat().st_dev)

    try:
        return in_background(measure).result(_PATIENCE)
    except OSError:  # a timeout is one too
        return Volume(purpose, folder)
