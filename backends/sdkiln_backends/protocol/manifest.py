"""An export's manifest. It is written once and never changes; docs/formats.md describes it."""

from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from .findings import KilnError, failure
from .host import Target
from .model import Family, Precision, Prediction, Role, Size, component_title
from .records import Json, RecordError, from_json, parse_json
from .units import bytes_text

MANIFEST_NAME = "manifest.json"
EXPORT_FORMAT = "sdkiln-export"
EXPORT_VERSION = 1


@dataclass(frozen=True)
class FileRecord:
    size: int
    sha256: str


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Shape:
    """Height and width are in pixels. What a component does not depend on is None."""

    batch: int
    height: int | None
    width: int | None
    tokens: int | None


@dataclass(frozen=True)
class Profile:
    min: Shape
    opt: Shape
    max: Shape


@dataclass(frozen=True)
class Component:
    name: str
    role: Role
    target: Target
    precision: Precision
    weights_sha256: str
    graph_sha256: str
    profile: Profile
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    engine: str
    evidence: str | None
    notes: list[str] = field(default_factory=list)  # each way in which it was built other than first planned
    on_cpu: bool = False  # though its target is a device

    @property
    def size(self) -> Size | None:
        shape = self.profile.opt
        return Size(shape.width, shape.height) if shape.width and shape.height else None

    @property
    def title(self) -> str:
        return component_title(self.role, self.size)


@dataclass(frozen=True)
class BakedLora:
    name: str
    strength: float
    layers: dict[str, int]  # how many matched, by part


@dataclass(frozen=True)
class ModelFacts:
    """What txt2img needs to know about the model, besides its engines."""

    name: str
    family: Family
    prediction: Prediction
    practice: bool
    scheduler: Json
    vae: Json
    pixels_per_latent: int
    size_embedding: Json | None
    zero_negative_prompt: bool
    guidance: float
    check_prompt: str
    steps: int | None = None  # for a model that was made to draw in few
    guidance_built_in: bool = False
    clip_skip: int | None = None
    vae_name: str | None = None  # where it is not the model's own
    loras: list[BakedLora] = field(default_factory=list)

    @property
    def zero_snr(self) -> bool:
        return bool(self.scheduler.get("rescale_betas_zero_snr"))


@dataclass(frozen=True)
class Environment:
    python: str
    platform: str
    driver: str | None
    packages: dict[str, str]  # of the Python that built the engines
    name: str = "base"
    cuda: str | None = None
    app_packages: dict[str, str] = field(default_factory=dict)  # where that was not the app's own Python


@dataclass(frozen=True)
class Manifest:
    format: str
    version: int
    created: str
    identity: str
    recipe: Json
    model: ModelFacts
    components: list[Component]
    files: dict[str, FileRecord]
    environment: Environment

    @property
    def sizes(self) -> list[Size]:
        return [part.size for part in self.components if part.role == "unet" and part.size]

    def component(self, role: Role, size: Size) -> Component:
        for part in self.components:
            if part.role == role and part.size in (None, size):
                return part
        raise failure(
            "size-not-built",
            "shape-out-of-range",
            f"This export was not built for {size}",
            f"It makes {', '.join(map(str, self.sizes))}.",
            f"Use one of its sizes, or export the model again with --size {size}.",
        )


def damaged_export(folder: Path, evidence: str) -> KilnError:
    fix = "Copy the whole folder again, or export the model again."
    return failure("export-damaged", "engine-mismatch", f"The export {folder.name} is damaged", evidence, fix)


def read_manifest(folder: Path) -> Manifest:
    try:
        stored = parse_json((folder / MANIFEST_NAME).read_bytes())
        if not isinstance(stored, dict) or stored.get("format") != EXPORT_FORMAT:
            raise RecordError("it is not the manifest of an SD Kiln export")
        if isinstance(stored.get("version"), int) and stored["version"] > EXPORT_VERSION:
            raise failure(
                "export-too-new",
                "version-mismatch",
                f"The export {folder.name} was made by a newer SD Kiln",
                f"Its format is version {stored['version']}; this release reads up to {EXPORT_VERSION}.",
                "Update SD Kiln.",
            )
        manifest = from_json(Manifest, stored)
        _require_self_contained(manifest)
    except RecordError as error:
        raise damaged_export(folder, f"{MANIFEST_NAME}: {error}.") from error
    return manifest


def require_files(folder: Path, manifest: Manifest) -> None:
    """The quick test for a copy that was cut short. The check also compares hashes."""
    for name, record in manifest.files.items():
        path = folder / name
        if not path.is_file():
            raise damaged_export(folder, f"{name} is missing.")
        if (size := path.stat().st_size) != record.size:
            raise damaged_export(folder, f"{name} has {size} bytes and not {record.size} ({bytes_text(record.size)}).")


def _require_self_contained(manifest: Manifest) -> None:
    used = [name for part in manifest.components for name in (part.engine, part.evidence) if name]
    if not manifest.sizes or not set(used) <= set(manifest.files):
        raise RecordError("its components and its files do not agree")
    for name in (*manifest.files, *(part.name for part in manifest.components)):
        path = PureWindowsPath(name)  # splits on both kinds of slash
        if path.anchor or ".." in path.parts:
            raise RecordError(f"{name!r} lies outside the export")
