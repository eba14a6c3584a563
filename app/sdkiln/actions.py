"""What a user can start. The command line and the window both come through here.

Each function refuses with KilnError before anything starts, or leaves a job under way.
"""

import shutil
from dataclasses import replace
from pathlib import Path

from sdkiln.environments.store import keep_toolchain
from sdkiln.exports.placement import find_export, require_writable
from sdkiln.hardware.detect import detect_host, with_device
from sdkiln.jobs.job import Job, JobKind, create_job
from sdkiln.jobs.listing import job_state
from sdkiln.jobs.queue import start_beside_queue, submit
from sdkiln.models.opening import PRACTICE
from sdkiln.planning.installs import InstallPlan
from sdkiln.planning.plan import named_toolchain, replanned
from sdkiln.planning.preflight import Preflight, preflight
from sdkiln.planning.rebuild import options_to_rebuild
from sdkiln.planning.recipe import AUTO, ExportOptions, ExportPlan
from sdkiln.planning.running import PictureOptions, picture_settings, runnable_export
from sdkiln.planning.targets import backends
from sdkiln.supervision.limits import Limits
from sdkiln.work.pictures import PicturePlan
from sdkiln.work.selftest import SelftestPlan
from sdkiln.work.watch import WatchPlan
from sdkiln_backends.protocol.findings import KilnError, failure
from sdkiln_backends.protocol.host import Host
from sdkiln_backends.protocol.manifest import read_manifest, require_files
from sdkiln_backends.protocol.records import from_json, to_json


def start_export(model: str, options: ExportOptions, limits: Limits, host: Host, one_of_several: bool = False) -> Job:
    plan = _cleared(preflight(model, options, host, one_of_several, limits.memory_bytes))
    return _queue("export", plan.title, limits, plan)


def start_rebuild(
    export: str | Path, given: ExportOptions, limits: Limits, host: Host, model: str | None = None
) -> Job:
    """The old export stays as it is."""
    folder = find_export(export)
    manifest = read_manifest(folder)
    model, options = options_to_rebuild(folder, manifest, given, model, with_device(host, given.device))
    plan = _cleared(preflight(model, options, host, memory_limit=limits.memory_bytes))
    weights: dict[str, str] = {part.role: part.weights_sha256 for part in manifest.components}
    return _queue("export", plan.title, limits, replace(plan, former_weights=weights))


def start_install(plan: InstallPlan, limits: Limits) -> Job:
    return _queue("install", f"Set up {plan.wanted.title}", limits, plan)


def start_selftest(options: ExportOptions, limits: Limits, host: Host, report: Path | None = None) -> Job:
    """Unlike an export, `auto` does not settle for the CPU where the device's own backend is missing."""
    host = with_device(host, options.device)
    if options.target == AUTO:
        options = replace(options, target=max(backends().values(), key=lambda each: each.preference(host)).name)
    plan = _cleared(preflight(PRACTICE, replace(options, check=True, out=None), host))
    if obstacle := backends()[plan.target.backend].cannot_run(plan.target, plan.toolchain.seen_from(host)):
        fix = f"{obstacle.fix} A selftest runs the engines, so it needs the machine that has the device."
        raise KilnError(replace(obstacle, fix=fix.strip(), severity="error"))
    report = report and _new_file(report, "selftest.md", (".md", ".txt"))
    return _queue("selftest", f"Selftest of {plan.target}", limits, SelftestPlan(plan, report))


def start_check(export: str | Path, limits: Limits, device: str | None = None, python: str | None = None) -> Job:
    runnable = runnable_export(export, detect_host(device), named_toolchain(None, python))
    return _queue("check", f"Check {runnable.folder.name}", limits, runnable)


def start_generate(
    export: str | Path,
    options: PictureOptions,
    limits: Limits,
    out: Path | None,
    device: str | None = None,
    python: str | None = None,
) -> Job:
    folder = find_export(export)
    manifest = read_manifest(folder)
    require_files(folder, manifest)
    settings = picture_settings(options, manifest)
    runnable = runnable_export(folder, detect_host(device), named_toolchain(None, python))
    plan = PicturePlan(runnable, settings, _picture_path(out) if out else None)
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


def _new_file(out: Path, usual_name: str, suffixes: tuple[str, ...]) -> Path:
    """A folder gets the file inside it. Only these suffixes, so that a slip cannot put it in place of a model."""
    out = out / usual_name if out.is_dir() else out
    if out.suffix.lower() not in suffixes:
        fix = f"Give a file name that ends in {' or '.join(suffixes)}, such as {out.with_suffix(suffixes[0])}"
        raise failure("argument-invalid", "configuration", f"{out} is not the name of a text file", fix=fix)
    require_writable(out.parent)
    return out


def _cleared(checked: Preflight) -> ExportPlan:
    if checked.report.blocked:
        raise KilnError(*checked.report.findings)
    if checked.plan.toolchain.kind == "external":  # so that check and generate find it again
        keep_toolchain(checked.plan.toolchain)
    return checked.plan


def _queue(kind: JobKind, title: str, limits: Limits, work: object) -> Job:
    job = create_job(kind, title, limits, work)
    submit(job)
    return job
