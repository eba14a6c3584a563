"""Starts a comparison of an export with PyTorch."""

from dataclasses import replace
from pathlib import Path

from sdkiln.environments.store import reference_launch
from sdkiln.exports.placement import find_export
from sdkiln.hardware.detect import detect_host
from sdkiln.jobs.job import Job, create_job
from sdkiln.jobs.queue import submit
from sdkiln.models.opening import find_model
from sdkiln.planning.rebuild import recipe_of
from sdkiln.planning.running import PictureOptions, picture_settings, runnable_export
from sdkiln.supervision.limits import Limits
from sdkiln.work.compare import ComparePlan
from sdkiln_backends.protocol.findings import KilnError, failure
from sdkiln_backends.protocol.manifest import read_manifest, require_files

_FEWEST_STEPS = 2  # the first step also warms up, so it is not timed


def start_compare(
    export: str | Path, options: PictureOptions, limits: Limits, model: str | None = None, device: str | None = None
) -> Job:
    """`model` is where the export's model lies now, if it has moved."""
    folder = find_export(export)
    manifest = read_manifest(folder)
    require_files(folder, manifest)
    host = detect_host(device)
    settings, runnable = picture_settings(options, manifest), runnable_export(folder, host)
    if settings.steps < _FEWEST_STEPS:
        title, fix = "A speed cannot be measured in one step", f"Choose {_FEWEST_STEPS} steps or more."
        raise failure("argument-invalid", "configuration", title, fix=fix)
    recipe = recipe_of(folder, manifest)
    try:
        location, _ = find_model(model or recipe.model, recipe.adjustments)
    except KilnError as error:
        if error.finding.code in ("lora-not-found", "vae-not-found"):
            fix = "PyTorch needs it, since the export was made with it. Put it back there."
            raise KilnError(replace(error.finding, fix=fix)) from error
        if model or error.finding.code != "model-not-found":
            raise
        title = f"PyTorch needs the model {manifest.model.name}, which is no longer where it was"
        fix = "Say where it is now (--model)."
        raise failure("model-moved", "model-access", title, f"{error.finding.title}.", fix) from error
    card = runnable.launch.variables.get("CUDA_VISIBLE_DEVICES", host.device)  # PyTorch gets the engines' own
    plan = ComparePlan(runnable, settings, location, reference_launch(replace(host, device=card)))
    job = create_job("compare", f"Compare {folder.name} with PyTorch", limits, plan)
    submit(job)
    return job
