"""What the user asks for, and what that comes to once it is settled."""

from dataclasses import dataclass, field
from pathlib import Path

from sdkiln.environments.toolchain import Toolchain
from sdkiln.exports.placement import Destination
from sdkiln.models.adjustments import Adjustments
from sdkiln.models.opening import Location
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.host import Host, Target
from sdkiln_backends.protocol.manifest import Environment
from sdkiln_backends.protocol.model import Precision, Size

AUTO = "auto"


@dataclass(frozen=True)
class ExportOptions:
    """As the user gave them."""

    target: str = AUTO
    sizes: list[str] = field(default_factory=list)
    precision: Precision | None = None
    vae_precision: Precision | None = None
    check: bool = True
    out: Path | None = None
    device: str | None = None
    environment: str | None = None  # the name of one
    python: str | None = None
    force: bool = False
    on: str | None = None  # the address of another machine, which `device`, `environment` and `python` then belong to
    adjustments: Adjustments = field(default_factory=Adjustments)


@dataclass(frozen=True)
class Recipe:
    """What to build. The manifest records it."""

    model: str
    target: str
    sizes: list[Size]
    precision: Precision
    vae_precision: Precision | None
    check: bool
    adjustments: Adjustments = field(default_factory=Adjustments)


@dataclass(frozen=True)
class ExportPlan:
    recipe: Recipe
    location: Location
    target: Target
    host: Host
    destination: Destination
    findings: list[Finding]
    toolchain: Toolchain
    environment: Environment
    former_weights: dict[str, str] = field(default_factory=dict)  # of the export that it makes again

    @property
    def title(self) -> str:
        return f"Export {self.location.name} at {', '.join(map(str, self.recipe.sizes))} to {self.target}"
