"""What a user can start. The command line and the window both come through here.

Each function refuses with KilnError before anything starts, or returns a job that is in the queue.
"""

from pathlib import Path

from sdkiln.exports.placement import find_export, require_writable
from sdkiln.jobs.job import Job, JobKind, create_job
from sdkiln.jobs.queue import submit
from sdkiln.planning.plan import ExportOptions, plan_export
from sdkiln.planning.running import PictureOptions, picture_settings, runnable_export
from sdkiln.work.pictures import PicturePlan
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.host import Host
from sdkiln_backends.protocol.manifest import read_manifest, require_files


def start_export(model: str, options: ExportOptions, host: Host, one_of_several: bool = False) -> Job:
    plan = plan_export(model, options, host, one_of_several)
    return _start("export", plan.title, plan)


def start_check(export: str | Path) -> Job:
    runnable = runnable_export(export)
    return _start("check", f"Check {runnable.folder.name}", runnable)


def start_generate(export: str | Path, options: PictureOptions, out: Path | None) -> Job:
    folder = find_export(export)
    manifest = read_manifest(folder)
    require_files(folder, manifest)
    settings = picture_settings(options, manifest)
    plan = PicturePlan(runnable_export(folder), settings, _picture_path(out) if out else None)
    return _start("generate", f"Draw with {folder.name}", plan)


def _picture_path(out: Path) -> Path:
    """Only ever a .png, so that a slip cannot put a picture in place of a model."""
    if out.is_dir() or out.suffix.lower() != ".png":
        example = out / "picture.png" if out.is_dir() else out.with_suffix(".png")
        fix = f"Give a file name that ends in .png, such as {example}"
        raise failure("argument-invalid", "configuration", f"{out} is not the name of a PNG file", fix=fix)
    require_writable(out.parent)
    return out


def _start(kind: JobKind, title: str, work: object) -> Job:
    job = create_job(kind, title, work)
    submit(job)
    return job
