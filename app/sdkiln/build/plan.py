"""Settles all that an export depends on before any work starts, or refuses."""

from dataclasses import replace

from sdkiln.build.coverage import require_readable, with_coverage
from sdkiln.build.recipe import ExportOptions, ExportPlan, Recipe
from sdkiln.build.uses import options_for_use
from sdkiln.environments.difference import environment_record
from sdkiln.environments.external import external_toolchain
from sdkiln.environments.store import find_toolchain, usable
from sdkiln.environments.targets import backends, choose_target
from sdkiln.environments.toolchain import Toolchain
from sdkiln.exports.placement import choose_destination, export_name, require_writable
from sdkiln.machine.detect import with_device
from sdkiln.models.model import Model
from sdkiln.models.opening import PRACTICE_NOTE, Location, find_model
from sdkiln.system.paths import home
from sdkiln_backends.protocol.findings import Finding, failure
from sdkiln_backends.protocol.host import Host


def plan_export(
    typed_model: str | tuple[Location, Model],
    options: ExportOptions,
    host: Host,
    one_of_several: bool = False,
    toolchain: Toolchain | None = None,
) -> tuple[ExportPlan, Model]:
    host = with_device(host, options.device)
    options = options_for_use(options, host)
    require_readable(options)
    location, model = find_model(typed_model, options.adjustments) if isinstance(typed_model, str) else typed_model
    choice = choose_target(options.target, host, toolchain or named_toolchain(options.environment, options.python))
    backend = backends()[choice.target.backend]
    precisions = backend.precisions(choice.target)
    for wanted in (options.precision, options.vae_precision):
        if wanted and wanted not in precisions:
            title, fix = f"The target {choice.target} has no {wanted}", f"Choose {' or '.join(precisions)}."
            raise failure("precision-unsupported", "configuration", title, fix=fix)
    precision = options.precision or precisions[0]
    recipe = Recipe(
        location.text, str(choice.target), [], precision, options.vae_precision, options.check, location.adjustments
    )
    recipe = with_coverage(recipe, options, model.facts, backend)
    require_writable(home())
    name = export_name(model.facts, recipe.sizes, choice.target)
    destination = choose_destination(options.out, name, one_of_several, recipe)
    reason = Finding("target-chosen", "harmless", f"The target is {choice.target}", choice.reason, severity="info")
    findings = [*choice.findings, *([PRACTICE_NOTE] if model.facts.practice else []), *model.notes, reason]
    location, record = replace(location, name=model.facts.name), environment_record(choice.toolchain, host)
    return ExportPlan(recipe, location, choice.target, host, destination, findings, choice.toolchain, record), model


def named_toolchain(environment: str | None, python: str | None) -> Toolchain | None:
    if environment and python:
        raise failure("usage", "configuration", "--env and --python each name an environment", fix="Give only one.")
    if python:
        return external_toolchain(python)
    return usable(find_toolchain(environment)) if environment else None


def replanned(plan: ExportPlan, host: Host) -> ExportPlan:
    """For a later attempt: packages and cards may have changed since, and the cache's keys must say so."""
    host = with_device(host, plan.host.device)
    wanted = plan.target.backend if plan.target.gpu else str(plan.target)
    choice = choose_target(wanted, host, None if plan.toolchain.kind == "base" else usable(plan.toolchain))
    return replace(
        plan,
        host=host,
        target=choice.target,
        recipe=replace(plan.recipe, target=str(choice.target)),
        toolchain=choice.toolchain,
        environment=environment_record(choice.toolchain, host),
    )
