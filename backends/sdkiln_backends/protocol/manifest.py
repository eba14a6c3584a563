"""An export's manifest. It is written once, and only `benchmarks` is ever added to; docs/formats.md describes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from .findings import KilnError, failure
from .host import Target
from .interface import TensorSpec, reshaped
from .model import Family, Precision, Prediction, Role, Size, component_title
from .records import Json, RecordError, from_json, parse_json
from .shapes import Profile, Shape
from .units import bytes_text

MANIFEST_NAME = "manifest.json"
EXPORT_FORMAT = "sdkiln-export"
EXPORT_VERSION = 1


@dataclass(frozen=True)
class FileRecord:
    size: int
    sha256: str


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
    sizes: list[Size] = field(default_factory=list)  # those that were asked for by name, the favourite first

    @property
    def size(self) -> Size | None:
        return self.profile.opt.size

    @property
    def title(self) -> str:
        return component_title(self.role, self.profile)

    def tensors_at(self, shape: Shape) -> tuple[list[TensorSpec], list[TensorSpec]]:
        """`inputs` and `outputs` are at the favourite shape. These are at another."""
        return reshaped(self.inputs, self.profile.opt, shape), reshaped(self.outputs, self.profile.opt, shape)

    def shape_of(self, inputs: Mapping[str, Any]) -> Shape:
        """What these arrays ask of the engine."""
        first, known, usual = inputs[self.inputs[0].name].shape, self.inputs[0].shape, self.profile.opt
        tokens = inputs["context"].shape[1] if "context" in inputs else usual.tokens
        if not usual.size:
            return Shape(first[0], None, None, tokens)
        scale = usual.size.height // known[-2]
        return Shape(first[0], first[-2] * scale, first[-1] * scale, tokens)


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
    benchmarks: list[Json] = field(default_factory=list)

    @property
    def unets(self) -> list[Component]:
        return [part for part in self.components if part.role == "unet"]

    @property
    def sizes(self) -> list[Size]:
        """Those that were asked for by name, the favourite first."""
        return list(dict.fromkeys(size for part in self.unets for size in (*part.sizes, part.size) if size))

    @property
    def sizes_text(self) -> str:
        """All that it can draw."""
        return ", ".join(dict.fromkeys(part.profile.sizes_text for part in self.unets))

    def sizes_with(self, size: Size) -> list[str]:
        """The values of --size that would make it again, with one more."""
        texts = list(map(str, dict.fromkeys([*self.sizes, size])))
        return texts + [text.replace(" to ", "-") for text in [self.sizes_text] if self.recipe.get("size_range")]

    def component(self, role: Role, size: Size, batch: int = 1) -> Component:
        """The one that takes `batch` rows in the fewest calls, with the least to spare."""
        fitting = [part for part in self.components if part.role == role and part.profile.holds_size(size)]
        if fitting:
            return min(fitting, key=lambda part: (-(-batch // part.profile.max.batch), part.profile.max.batch))
        raise failure(
            "size-not-built",
            "shape-out-of-range",
            f"This export was not built for {size}",
            f"It makes {self.sizes_text}.",
            f"Choose a size within that, or run `sdkiln rebuild` on it with --size {','.join(self.sizes_with(size))}",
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
