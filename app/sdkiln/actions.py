"""What a user can start. The command line and the window both come through here.

Each function refuses with KilnError before anything starts, or leaves a job under way.
"""

import shutil
from dataclasses import replace
from pathlib import Path

from sdkiln.exports.placement import find_export, require_writable
from sdkiln.hardware.detect import detect_host
from sdkiln.jobs.job import Job, JobKind, create_job
from sdkiln.jobs.listing import job_state
from sdkiln.jobs.queue import start_beside_queue, submit
from sdkiln.planning.plan import ExportOptions, ExportPlan, plan_export, replanned
from sdkiln.planning.running import PictureOptions, picture_settings, runnable_export
from sdkiln.supervision.limits import Limits
from sdkiln.work.pictures import PicturePlan
from sdkiln.work.watch import WatchPlan
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.host import Host
from sdkiln_backends.protocol.manifest import read_manifest, require_files
from sdkiln_backends.protocol.records import from_json, to_json


def start_export(model: str, options: ExportOptions, limits: Limits, host: Host, one_of_several: bool = False) -> Job:
    plan = plan_export(model, options, host, one_of_several)
    return _queue("export", plan.title, limits, plan)


def start_check(export: str | Path, limits: Limits) -> Job:
    runnable = runnable_export(export)
    return _queue("check", f"Check {runnable.folder.name}", limits, runnable)


def start_generate(export: str | Path, options: PictureOptions, limits: Limits, out: Path | None) -> Job:
    folder = find_export(export)
    manifest = read_manifest(folder)
    require_files(folder, manifest)
    settings = picture_settings(options, manifest)
    plan = PicturePlan(runnable_export(folder), settings, _picture_path(out) if out else None)
    return _queue("generate", f"Draw with {folder.name}", limits, plan)


def start_watch(command: list[str], folder: Path, limits: Limits, merged: bool) -> Job:
    """It starts at once, beside the queue: it is the user's own command."""
    if not command:
        raise failure("usage", "configuration", "No command was given", fix="As in: sdkiln watch -- python build.py")
    has_folder = Path(command[0]).name != command[0]
    program = shutil.which(str(folder / command[0]) if has_folder else command[0])
    if program is None or not folder.is_dir():
        title = f"There is no program {command[0]!r:.100} to run in {folder}"
        fix = "Give the program and each argument as separate words, as in: sdkiln watch -- python build.py"
        raise failure("command-not-found", "configuration", title, "It is not found, or not executable.", fix)
    plan = WatchPlan([str(Path(program).absolute()), *command[1:]], folder, merged)
    job = create_job("watch", f"Watch {plan.title}", limits, plan)
    start_beside_queue(job)
    return job


def resume_job(job: Job, limits: Limits) -> None:
    """Starts another attempt, unless the job has finished or is still under way."""
    state, order = job_state(job), replace(job.order(), limits=limits)
    if state in ("finished", "running"):
        return
    if order.kind == "export" and state != "queued":
        order = replace(order, work=to_json(replanned(from_json(ExportPlan, order.work), detect_host())))
    job.set_order(order)
    if order.kind == "watch":
        start_beside_queue(job)
    else:
        submit(job)


def _picture_path(out: Path) -> Path:
    """Only ever a .png, so that a slip cannot put a picture in place of a model."""
    if out.is_dir() or out.suffix.lower() != ".png":
        example = out / "picture.png" if out.is_dir() else out.with_suffix(".png")
        fix = f"Give a file name that ends in .png, such as {example}"
        raise failure("argument-invalid", "configuration", f"{out} is not the name of a PNG file", fix=fix)
    require_writable(out.parent)
    return out


def _queue(kind: JobKind, title: str, limits: Limits, work: object) -> Job:
    job = create_job(kind, title, limits, work)
    submit(job)
    return job
