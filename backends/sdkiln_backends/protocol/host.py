"""The machine, as a backend needs to know it."""

import importlib.metadata
import re
from dataclasses import dataclass, field

from .findings import Finding


@dataclass(frozen=True)
class Gpu:
    name: str
    uuid: str
    architecture: str  # such as "sm_89"


@dataclass(frozen=True)
class Host:
    system: str
    gpus: list[Gpu] = field(default_factory=list)
    driver: str | None = None
    no_gpu_reason: str = "No NVIDIA GPU was found."
    packages: dict[str, str] = field(default_factory=dict)

    @property
    def gpu(self) -> Gpu | None:
        """The card that builds and runs use."""
        return self.gpus[0] if self.gpus else None


@dataclass(frozen=True)
class Target:
    """All that an engine depends on besides its graph and weights."""

    backend: str
    version: str
    architecture: str | None = None
    gpu: str | None = None  # set when the engine is tuned for this model of card
    system: str | None = None  # set when the engine is tied to an operating system

    def __str__(self) -> str:
        return f"{self.backend}:{self.architecture}" if self.architecture else self.backend


@dataclass(frozen=True)
class Choice:
    """A target with the reason for it, and any doubts."""

    target: Target
    reason: str
    findings: list[Finding] = field(default_factory=list)


def installed_packages() -> dict[str, str]:
    """Versions by normalised name, read without importing anything. The first on the path wins."""
    packages: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        # Parsing the whole of each METADATA file would take most of a second.
        head = (distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or "")[:2000]
        name, version = (re.search(rf"^{key}: *(\S+)", head, re.MULTILINE) for key in ("Name", "Version"))
        if name and version:
            packages.setdefault(re.sub(r"[-_.]+", "-", name[1]).lower(), version[1])
    return dict(sorted(packages.items()))
