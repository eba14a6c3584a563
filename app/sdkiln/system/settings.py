"""The user's saved settings."""

import contextlib
import threading
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sdkiln.system.paths import home
from sdkiln_backends.protocol.records import RecordError, read_record, write_record
from sdkiln_backends.protocol.units import GIB

Appearance = Literal["system", "light", "dark"]
_changing = threading.Lock()


@dataclass(frozen=True)
class Settings:
    version: int = 1
    cache_limit_bytes: int = 20 * GIB  # the engines of two SDXL checkpoints and a few SD 1.5 ones
    model_folders: list[str] = field(default_factory=list)  # besides those that are found
    appearance: Appearance = "system"
    notify: bool = True
    geometry: str = ""  # the window's, as Qt encodes it
    choices: dict[str, str] = field(default_factory=dict)  # what was last entered in the window's forms


def read_settings() -> Settings:
    with contextlib.suppress(OSError, RecordError):
        return read_record(Settings, home() / "settings.json")
    return Settings()


def write_settings(settings: Settings) -> None:
    home().mkdir(parents=True, exist_ok=True)
    write_record(home() / "settings.json", settings)


def change_settings(**changes: Any) -> None:
    with _changing:
        write_settings(replace(read_settings(), **changes))
