"""The jobs that run an export's engines: check and generate."""

from dataclasses import dataclass, replace
from pathlib import Path

from sdkiln.build import estimates
from sdkiln.build.tasks import CHECK_TITLE
from sdkiln.exports.checks import store_check, stored_check
from sdkiln.exports.running import Runnable
from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Result, Step
from sdkiln_backends.protocol.check import Check, Picture
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.manifest import read_manifest
from sdkiln_backends.protocol.records import Json, from_json
from sdkiln_backends.protocol.samplers import DEFAULT_STEPS
from sdkiln_backends.protocol.steps import Generate, PictureSettings, RunCheck


@dataclass(frozen=True)
class PicturePlan:
    export: Runnable
    settings: PictureSettings
    out: Path | None  # None keeps the picture in the job's folder


def check_job(session: Session, work: Json) -> Result:
    export = from_json(Runnable, work)
    step = Step("check", CHECK_TITLE, estimates.picture_seconds(DEFAULT_STEPS), _kind(export))
    session.plan([step])
    check = run_check(session, step, export, verify_hashes=True)
    return Result(export.folder, keep_check(export.folder, check))


def generate_job(session: Session, work: Json) -> Result:
    plan = from_json(PicturePlan, work)
    seconds = estimates.picture_seconds(plan.settings.steps)
    step = Step(f"generate-{plan.settings.size}", "Draw the picture", seconds, _kind(plan.export))
    session.plan([step])
    export, out = plan.export, plan.out or session.job.folder / "picture.png"
    request = Generate(export.backends, export.folder, plan.settings, out)
    return Result(export.folder, picture=session.run(step, request, Picture, launch=export.launch))


def run_check(session: Session, step: Step, export: Runnable, verify_hashes: bool) -> Check:
    """A worker that crashes is a failed check too, so the engines are kept."""
    request = RunCheck(export.backends, export.folder, session.job.folder / "pictures", verify_hashes)
    try:
        return session.run(step, request, Check, launch=export.launch)
    except KilnError as error:
        return Check("failed", f"{error.finding.title}.", [error.finding])


def keep_check(export: Path, check: Check) -> Check:
    """Stores it in the export, and returns it with the paths that its pictures have there."""
    try:
        store_check(export, check)
    except OSError as error:
        title = "The check could not be saved in the export"
        unsaved = Finding("check-not-saved", "configuration", title, f"{error}.", severity="warning")
        return replace(check, findings=[*check.findings, unsaved])
    return stored_check(export) or check


def _kind(export: Runnable) -> str:
    return read_manifest(export.folder).identity
