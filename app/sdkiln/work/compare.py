"""The compare job: one picture from the engines and one from PyTorch, at the same seed."""

import contextlib
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Result, Step
from sdkiln.models.model import Model
from sdkiln.models.opening import Location, open_model
from sdkiln.planning import estimates
from sdkiln.planning.running import Runnable
from sdkiln.system.launch import Launch
from sdkiln.system.paths import home
from sdkiln_backends.protocol.drawing import Drawn, PictureOrder, Source, TimeEngines, TimePyTorch
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.manifest import Manifest, read_manifest
from sdkiln_backends.protocol.records import Json, RecordError, from_json, read_record, write_record
from sdkiln_backends.protocol.steps import Downloaded, HashWeights, PictureSettings, WeightHashes

_NOISE, _SMALL_GAIN = 1.05, 1.25
_BUSY_CORES, _BUSY_SHARE, _LOOKING_SECONDS = 0.6, 0.2, 0.4
_RESULT = "result.json"


@dataclass(frozen=True)
class ComparePlan:
    export: Runnable
    settings: PictureSettings
    model: Location
    pytorch: Launch


@dataclass(frozen=True)
class SideBySide:
    engines: Drawn
    pytorch: Drawn
    disturbed: bool = False  # other programs had the CPU while PyTorch ran on it
    practice: bool = False
    version: int = 1

    @property
    def speed_up(self) -> float | None:
        """None where the ratio would measure something else: other hardware, or other programs."""
        ours, theirs = self.engines.picture.steps_per_second, self.pytorch.picture.steps_per_second
        fair = self.engines.device == self.pytorch.device and not self.disturbed
        return ours / theirs if fair and ours and theirs else None

    @property
    def caveat(self) -> str:
        return "The practice model is so small that its speed says little about a real one's." * self.practice

    @property
    def verdict(self) -> str:
        ratio, device = self.speed_up, self.engines.device
        if ratio is None and device == self.pytorch.device:
            return "No speed-up can be given: other programs were using the CPU. Close them, and compare again."
        if ratio is None:
            return (
                f"No speed-up can be given: the engines ran on the {device}, and PyTorch on the {self.pytorch.device}. "
                "The difference tells of the devices, not of the engines."
            )
        if ratio < 1 / _NOISE:
            return f"The engines are slower than PyTorch on the same {device}: {ratio:.2f} times its speed."
        if ratio <= _NOISE:
            return f"The engines and PyTorch are about as fast on the same {device}: there is no gain to speak of."
        if ratio < _SMALL_GAIN:
            return f"A small gain: the engines are {ratio - 1:.0%} faster than PyTorch on the same {device}."
        return f"The engines are {ratio:.1f} times as fast as PyTorch on the same {device}."


def pictures_folder(export: Path, manifest: Manifest) -> Path:
    """In SD Kiln's own folder, since the export's may not be writable."""
    return home() / "pictures" / f"{export.name}-{''.join(filter(str.isalnum, manifest.identity))[-8:]}"


def compare_job(session: Session, work: Json) -> Result:
    plan = from_json(ComparePlan, work)
    export, manifest = plan.export, read_manifest(plan.export.folder)
    seconds, size = estimates.picture_seconds(plan.settings.steps), plan.settings.size
    fetch = Step("download", "Fetch the model", 1, "fetch for comparing")
    verify = Step("hash", "Make sure that the model is the same", 2, "hash for comparing")
    ours = Step(f"engines-{size}", "Draw with the engines", seconds, manifest.identity)
    theirs = Step(f"pytorch-{size}", "Draw with PyTorch", 1.5 * seconds, f"pytorch {manifest.identity}")
    download = plan.model.download
    session.plan([*([fetch] if download else []), verify, ours, theirs])
    fetched = session.run(fetch, download, Downloaded, writes_to=download.cache).folder if download else None
    model = open_model(plan.model, fetched)
    hashing = HashWeights({role: part.weights for role, part in model.parts.items()})
    _require_same_weights(session.run(verify, hashing, WeightHashes), model, manifest)

    def order(name: str) -> PictureOrder:
        return PictureOrder(plan.settings, session.job.folder / f"{name}.png")

    busy = _machine_is_busy()
    engines = session.run(
        ours, TimeEngines(export.backends, export.folder, order("engines")), Drawn, launch=export.launch
    )
    sources = [Source(network, model.parts[network.role].weights) for network in model.networks([size])]
    request = TimePyTorch(export.folder, sources, engines.device != "CPU", order("pytorch"))
    pytorch = session.run(theirs, request, Drawn, launch=plan.pytorch)
    busy = pytorch.device == "CPU" and (busy or _machine_is_busy())
    both = SideBySide(engines, pytorch, busy, manifest.model.practice)
    summary = f"{both.verdict} {both.caveat}".strip()
    return Result(export.folder, summary=summary, report=_store(both, comparison_path(export.folder, manifest)))


def comparison_path(export: Path, manifest: Manifest) -> Path:
    return pictures_folder(export, manifest) / "compared" / _RESULT


def stored_comparison(path: Path) -> SideBySide | None:
    with contextlib.suppress(OSError, RecordError):
        return _placed(read_record(SideBySide, path), path.parent)
    return None


def _store(both: SideBySide, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    for drawn in (both.engines, both.pytorch):
        shutil.copyfile(drawn.picture.path, path.parent / drawn.picture.path.name)
    write_record(path, _placed(both, Path()))
    return path


def _placed(both: SideBySide, folder: Path) -> SideBySide:
    def moved(drawn: Drawn) -> Drawn:
        return replace(drawn, picture=replace(drawn.picture, path=folder / drawn.picture.path.name))

    return replace(both, engines=moved(both.engines), pytorch=moved(both.pytorch))


def _machine_is_busy() -> bool:
    """Call it while no worker runs."""
    loads = psutil.cpu_percent(_LOOKING_SECONDS, percpu=True)
    return sum(loads) / 100 > max(_BUSY_CORES, _BUSY_SHARE * len(loads))


def _require_same_weights(hashes: WeightHashes, model: Model, manifest: Manifest) -> None:
    if changed := [part.title for part in manifest.components if hashes.parts.get(part.role) != part.weights_sha256]:
        title = f"{model.facts.name} is not the model that this export was made from"
        fix = "Compare with the original model, or export this one."
        raise failure("model-changed", "model-access", title, f"The weights of its {changed[0]} differ.", fix)
