"""What the user has set for good."""

import contextlib
from dataclasses import dataclass

from sdkiln.system.paths import home
from sdkiln_backends.protocol.records import RecordError, read_record, write_record
from sdkiln_backends.protocol.units import GIB


@dataclass(frozen=True)
class Settings:
    version: int = 1
    cache_limit_bytes: int = 20 * GIB  # the engines of two SDXL checkpoints and a few SD 1.5 ones


def read_settings() -> Settings:
    with contextlib.suppress(OSError, RecordError):
        return read_record(Settings, home() / "settings.json")
    return Settings()


def write_settings(settings: Settings) -> None:
    home().mkdir(parents=True, exist_ok=True)
    write_record(home() / "settings.json", settings)
