"""What a user can start. The command line and the window both come through here.

Each function refuses with KilnError before anything starts, or leaves a job under way.
"""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Literal

from sdkiln.environments.store import keep_toolchain, reference_launch
from sdkiln.exports.placement import choose_destination, find_export, require_writable
from sdkiln.hardware.detect import detect_host, with_device
from sdkiln.jobs.job import BESIDE_QUEUE, Job, JobKind, create_job
from sdkiln.jobs.listing import job_state
from sdkiln.jobs.queue import start_beside_queue, submit
from sdkiln.models.opening import PRACTICE, find_model
from sdkiln.planning.coverage import require_readable
from sdkiln.planning.delivery import Delivery
from sdkiln.planning.installs import InstallPlan
from sdkiln.planning.original import find_original, require_pytorch_beside
from sdkiln.planning.plan import named_toolchain, replanned
from sdkiln.planning.preflight import preflight
from sdkiln.planning.rebuild import options_to_rebuild
from sdkiln.planning.recipe import AUTO, ExportOptions, ExportPlan
from sdkiln.planning.running import PictureOptions, Runnable, picture_settings, runnable_export
from sdkiln.planning.targets import backends
from sdkiln.planning.uses import USE_BACKENDS
from sdkiln.remote.asking import remote_preflight
from sdkiln.remote.link import NOT_SET_UP
from sdkiln.remote.machines import Machine, parse_machine
from sdkiln.remote.orders import RemoteOrder
from sdkiln.supervision.limits import Limits
from sdkiln.system.paths import home
from sdkiln.work.bench import BenchPlan, without_pytorch
from sdkiln.work.compare import ComparePlan
from sdkiln.work.pictures import PicturePlan
from sdkiln.work.selftest import SelftestPlan
from sdkiln.work.watch import WatchPlan
from sdkiln_backends.protocol.findings import KilnError, failure
from sdkiln_backends.protocol.host import Host
from sdkiln_backends.protocol.manifest import Manifest, read_manifest, require_files
from sdkiln_backends.protocol.records import from_json, to_json
from sdkiln_backends.protocol.steps import PictureSettings

_FEWEST_TIMED_STEPS = 2  # the first step also warms up, so it is not timed


def start_export(
    model: str, options: ExportOptions, limits: Limits, host: Host | None, one_of_several: bool = False
) -> Job:
    """With no `host`, this machine is looked at if that is needed."""
    if options.on:
        return _start_remote_export(model, options, limits, one_of_several)
    return queue_export(cleared_plan(model, options, limits, host or detect_host(), one_of_several), limits)


def cleared_plan(
    model: str, options: ExportOptions, limits: Limits, host: Host, one_of_several: bool = False
) -> ExportPlan:
    checked = preflight(model, options, host, one_of_several, limits.memory_bytes)
    if checked.report.blocked:
        raise KilnError(*checked.report.findings)
    if checked.plan.toolchain.kind == "external":  # so that check and generate find it again
        keep_toolchain(checked.plan.toolchain)
    return checked.plan


def queue_export(plan: ExportPlan, limits: Limits) -> Job:
    return _queue("export", plan.title, limits, plan)


def start_rebuild(
    export: str | Path, given: ExportOptions, limits: Limits, host: Host, model: str | None = None
) -> Job:
    """The old export stays as it is."""
    folder = find_export(export)
    manifest = read_manifest(folder)
    built = manifest.unets[0].target.backend
    if given.target == AUTO and USE_BACKENDS.get(given.use, built) != built:  # the new use needs another runtime
        given = replace(given, target="tensorrt")
    model, options = options_to_rebuild(
        folder, manifest, given, model, replace(host, gpus=[]) if given.on else with_device(host, given.device)
    )
    if options.on:
        return start_export(model, options, limits, host)
    plan = cleared_plan(model, options, limits, host)
    if given.adjustments.loras or given.adjustments.vae:  # other weights are what was asked for
        return queue_export(plan, limits)
    weights: dict[str, str] = {part.role: part.weights_sha256 for part in manifest.components}
    return queue_export(replace(plan, former_weights=weights), limits)


def start_install(plan: InstallPlan, limits: Limits) -> Job:
    return _queue("install", f"Set up {plan.wanted.title}", limits, plan)


def start_selftest(options: ExportOptions, limits: Limits, host: Host, report: Path | None = None) -> Job:
    """Unlike an export, `auto` does not settle for the CPU where the device's own backend is missing."""
    report = report and _new_file(report, "selftest.md", (".md", ".txt"))
    if options.on:
        order = RemoteOrder(parse_machine(options.on), "selftest", replace(options, out=report))
        return _start_remote("Selftest", limits, order)
    host = with_device(host, options.device)
    if options.target == AUTO:
        options = replace(options, target=max(backends().values(), key=lambda each: each.preference(host)).name)
    plan = cleared_plan(PRACTICE, replace(options, check=True, out=None), limits, host)
    if obstacle := backends()[plan.target.backend].cannot_run(plan.target, plan.toolchain.seen_from(host)):
        fix = f"{obstacle.fix} A selftest runs the engines, so it needs the machine that has the device."
        raise KilnError(replace(obstacle, fix=fix.strip(), severity="error"))
    return _queue("selftest", f"Selftest of {plan.target}", limits, SelftestPlan(plan, report))


def start_add_machine(machine: Machine, limits: Limits) -> Job:
    settled = parse_machine(machine.address, machine.home, machine.python)
    return _start_remote("Set up SD Kiln", limits, RemoteOrder(settled, "add"))


def start_remote_command(address: str, errand: Literal["install", "selftest"], target: str, limits: Limits) -> Job:
    order = RemoteOrder(parse_machine(address), errand, ExportOptions(target))
    return _start_remote(f"Set up {target}" if errand == "install" else f"Selftest of {target}", limits, order)


def start_remote_run(
    export: str | Path, place: ExportOptions, limits: Limits, picture: PictureOptions | None = None
) -> Job:
    """Checks the export on the machine `place.on`, or draws `picture` with it there and saves that as `place.out`."""
    folder, machine = find_export(export), parse_machine(place.on or "")
    require_files(folder, manifest := read_manifest(folder))
    if picture:
        picture_settings(picture, manifest)
        place = replace(place, out=place.out and _picture_path(place.out))
    order = RemoteOrder(machine, "generate" if picture else "check", place, export=folder, picture=picture)
    return _start_remote(f"Draw with {folder.name}" if picture else f"Check {folder.name}", limits, order)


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


def start_compare(
    export: str | Path, options: PictureOptions, limits: Limits, model: str | None = None, device: str | None = None
) -> Job:
    """`model` is where the export's model lies now, if it has moved."""
    folder, manifest, settings = _to_time(export, options)
    runnable = runnable_export(folder, host := detect_host(device))
    location, _ = find_original(folder, manifest, model, "PyTorch")
    plan = ComparePlan(runnable, settings, location, reference_launch(_on_its_card(host, runnable)))
    return _queue("compare", f"Compare {folder.name} with PyTorch", limits, plan)


def start_bench(
    export: str | Path,
    options: PictureOptions,
    limits: Limits,
    place: ExportOptions,
    model: str | None = None,
    keep: bool = True,
) -> Job:
    """PyTorch is timed too where it can run on the engines' own device, and has the model."""
    folder, manifest, settings = _to_time(export, options)
    if place.on:
        order = RemoteOrder(parse_machine(place.on), "bench", place, export=folder, picture=options, far_model=model)
        return _start_remote(f"Time {folder.name}", limits, order)
    runnable = runnable_export(folder, host := detect_host(place.device), named_toolchain(None, place.python))
    host, location, findings = _on_its_card(host, runnable), None, []
    try:
        require_pytorch_beside(manifest.unets[0].target, host)
        location, _ = find_original(folder, manifest, model, "PyTorch")
    except KilnError as error:
        if model and error.finding.category in ("model-access", "bad-model-file"):
            raise
        findings.append(without_pytorch(error.finding))
    plan = BenchPlan(runnable, settings, location, reference_launch(host), findings, keep)
    return _queue("bench", f"Time {folder.name}", limits, plan)


def start_send(delivery: Delivery, limits: Limits) -> Job:
    """For one that the user has agreed to."""
    job = create_job("send", f"Send {delivery.export.name} to ComfyUI", limits, delivery)
    start_beside_queue(job)
    return job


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
    if order.kind in BESIDE_QUEUE:
        start_beside_queue(job)
    else:
        submit(job)


def _to_time(export: str | Path, options: PictureOptions) -> tuple[Path, Manifest, PictureSettings]:
    folder = find_export(export)
    require_files(folder, manifest := read_manifest(folder))
    settings = picture_settings(options, manifest)
    if settings.steps < _FEWEST_TIMED_STEPS:
        if options.steps is None:  # the model's own number
            return folder, manifest, replace(settings, steps=_FEWEST_TIMED_STEPS)
        title, fix = "A speed cannot be measured in one step", f"Choose {_FEWEST_TIMED_STEPS} steps or more."
        raise failure("argument-invalid", "configuration", title, fix=fix)
    return folder, manifest, settings


def _on_its_card(host: Host, runnable: Runnable) -> Host:
    return replace(host, device=runnable.launch.variables.get("CUDA_VISIBLE_DEVICES", host.device))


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


def _start_remote_export(model: str, options: ExportOptions, limits: Limits, one_of_several: bool) -> Job:
    assert options.on
    machine, (location, found) = parse_machine(options.on), find_model(model, options.adjustments)
    require_readable(options)
    require_writable(options.out or home())
    order = RemoteOrder(machine, "export", options, replace(location, name=found.facts.name), one_of_several)
    try:
        report = remote_preflight(options.on, model, options, limits.memory_bytes)
    except KilnError as error:
        if error.finding.code != NOT_SET_UP:
            raise
        return _start_remote(f"Export {found.facts.name}", limits, order)  # it sets up, and has its preflight then
    if report.blocked:
        raise KilnError(*report.findings)
    choose_destination(options.out, report.export.name, one_of_several, report.recipe)  # refuses one that is taken
    order = replace(order, expected_seconds=report.estimate.seconds, expected_bytes=report.estimate.export_bytes)
    return _start_remote(report.title, limits, order)


def _start_remote(title: str, limits: Limits, order: RemoteOrder) -> Job:
    """Beside the queue, since it is the other machine that does the work."""
    job = create_job("remote", f"{title} on {order.machine.address}", limits, order)
    start_beside_queue(job)
    return job


def _queue(kind: JobKind, title: str, limits: Limits, work: object) -> Job:
    job = create_job(kind, title, limits, work)
    submit(job)
    return job
