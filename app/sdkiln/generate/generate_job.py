"""The generate job: one picture, or one batch of them."""

from dataclasses import dataclass
from pathlib import Path

from sdkiln.exports.check_job import picture_step
from sdkiln.exports.running import Runnable
from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Result
from sdkiln_backends.protocol.drawing import Draw, Drawn, PictureSettings
from sdkiln_backends.protocol.records import Json, from_json


@dataclass(frozen=True)
class PicturePlan:
    export: Runnable
    settings: PictureSettings
    out: Path | None  # None keeps the picture in the job's folder


def generate_job(session: Session, work: Json) -> Result:
    plan = from_json(PicturePlan, work)
    export, settings = plan.export, plan.settings
    session.plan([step := picture_step(f"generate-{settings.size}", "Draw the picture", export, settings.steps)])
    request = Draw(export.backend, export.folder, settings, plan.out or session.job.folder / "picture.png")
    return Result(export.folder, picture=session.run(step, request, Drawn, launch=export.launch).picture)
