"""The compare job: one picture from the engines and one from PyTorch, at the same seed."""

import contextlib
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from sdkiln.build import estimates
from sdkiln.exports.running import Runnable
from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Result, Step
from sdkiln.models.fetching import open_original, original_steps
from sdkiln.models.model import Model
from sdkiln.models.opening import Location
from sdkiln.system.launch import Launch
from sdkiln.system.paths import home
from sdkiln_backends.protocol.drawing import Drawn, PictureOrder, Source, TimeEngines, TimePyTorch
from sdkiln_backends.protocol.manifest import Manifest, read_manifest
from sdkiln_backends.protocol.records import Json, RecordError, from_json, read_record, write_record
from sdkiln_backends.protocol.steps import PictureSettings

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
            return "No speed-up can be given: other programs were using the CPU. Close them, and try again."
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


class Timing:
    """The steps that time the engines and PyTorch, through one sampling loop and with the same settings."""

    def __init__(self, session: Session, export: Runnable, settings: PictureSettings, repeated: bool = False) -> None:
        self._session, self._export, self._settings, self._repeated = session, export, settings, repeated
        self.manifest, self._busy = read_manifest(export.folder), False
        seconds, size = estimates.picture_seconds(settings.steps) * (1 + repeated), settings.size
        kind, verb = "repeated " * repeated + self.manifest.identity, "Time" if repeated else "Draw with"
        self.ours = Step(f"engines-{size}", f"{verb} the engines", seconds, kind)
        self.theirs = Step(f"pytorch-{size}", f"{verb} PyTorch", 1.5 * seconds, f"pytorch {kind}")

    def engines(self) -> Drawn:
        export, self._busy = self._export, _machine_is_busy()
        request = TimeEngines(export.backends, export.folder, self._order("engines"), self._repeated)
        return self._session.run(self.ours, request, Drawn, launch=export.launch)

    def beside_pytorch(self, engines: Drawn, model: Model, launch: Launch) -> SideBySide:
        sources = [Source(part, model.parts[part.role].weights) for part in model.networks([self._settings.size])]
        order, use_cuda = self._order("pytorch"), engines.device != "CPU"
        request = TimePyTorch(self._export.folder, sources, use_cuda, order, self._repeated)
        pytorch = self._session.run(self.theirs, request, Drawn, launch=launch)
        busy = pytorch.device == "CPU" and (self._busy or _machine_is_busy())
        return SideBySide(engines, pytorch, busy, self.manifest.model.practice)

    def _order(self, name: str) -> PictureOrder:
        return PictureOrder(self._settings, self._session.job.folder / f"{name}.png")


def compare_job(session: Session, work: Json) -> Result:
    plan = from_json(ComparePlan, work)
    timing, folder = Timing(session, plan.export, plan.settings), plan.export.folder
    session.plan([*original_steps(plan.model), timing.ours, timing.theirs])
    model, _ = open_original(session, plan.model, timing.manifest)
    both = timing.beside_pytorch(timing.engines(), model, plan.pytorch)
    summary = f"{both.verdict} {both.caveat}".strip()
    return Result(folder, summary=summary, report=_store(both, comparison_path(folder, timing.manifest)))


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
