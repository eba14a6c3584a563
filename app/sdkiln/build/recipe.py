"""What the user asks for, and what that comes to once it is settled."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sdkiln.environments.toolchain import Toolchain
from sdkiln.exports.placement import Destination
from sdkiln.models.adjustments import Adjustments
from sdkiln.models.opening import Location
from sdkiln.models.sizes import SizeRange
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.host import Host, Target
from sdkiln_backends.protocol.manifest import Environment
from sdkiln_backends.protocol.model import Precision, Size
from sdkiln_backends.protocol.shapes import CHUNK_ROOM

AUTO = "auto"
Use = Literal["sdkiln", "comfyui", "comfyui-stock"]  # where the engines will run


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
    static: bool = False
    batches: list[str] = field(default_factory=list)
    tokens: int | None = None
    use: Use = "sdkiln"
    comfyui: Path | None = None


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
    size_range: SizeRange | None = None  # `sizes` are served too, and the first of them is the favourite
    static: bool = False
    batches: list[int] = field(default_factory=lambda: [1])  # pictures at once, the favourite first
    tokens: int = CHUNK_ROOM
    use: Use = "sdkiln"

    @property
    def size_texts(self) -> list[str]:
        """As the user would give them."""
        return [str(each) for each in (*self.sizes, self.size_range) if each]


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
        count = len(self.recipe.adjustments.loras)
        loras = f" with {count} LoRA{'s' * (count > 1)}" * bool(count)
        return f"Export {self.location.name}{loras} at {', '.join(self.recipe.size_texts)} to {self.target}"
