"""An export's plan with its estimates, what stands in its way, and the fixes that the app can apply."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from sdkiln.build import shortages
from sdkiln.build.cache_limit import cache_usage
from sdkiln.build.forecast import Estimate, Forecast, forecast
from sdkiln.build.plan import plan_export
from sdkiln.build.range_cost import range_cost
from sdkiln.build.recipe import ExportOptions, ExportPlan, Recipe
from sdkiln.build.tasks import Tasks
from sdkiln.environments.sets import installable_targets
from sdkiln.jobs.history import CostedStep
from sdkiln.models.model import Model
from sdkiln.models.opening import Location
from sdkiln.models.sizes import smaller_sizes
from sdkiln_backends.protocol.findings import Finding, install_advice, most_important_first
from sdkiln_backends.protocol.host import Host
from sdkiln_backends.protocol.records import Json
from sdkiln_backends.protocol.units import bytes_text


@dataclass(frozen=True)
class Remedy:
    code: str  # of the finding that it answers
    label: str
    action: Literal["change", "install", "clear-cache"]
    changes: Json = field(default_factory=dict)  # to the ExportOptions
    install: str | None = None


@dataclass(frozen=True)
class PlanReport:
    """What the user is shown. It reads the same when it comes from another machine."""

    title: str
    recipe: Recipe
    target: str  # as in the recipe; `plan --json` has it at the top
    environment: str
    export: Path
    steps: list[CostedStep]  # those still to be done
    cached: list[CostedStep]
    estimate: Estimate
    findings: list[Finding]
    remedies: list[Remedy]
    blocked: bool


@dataclass(frozen=True)
class Preflight:
    plan: ExportPlan  # its findings include the report's
    report: PlanReport


def preflight(
    typed_model: str | tuple[Location, Model],
    options: ExportOptions,
    host: Host,
    one_of_several: bool = False,
    memory_limit: int | None = None,
) -> Preflight:
    """Raises KilnError where there is nothing to estimate, as for a bad file or a missing backend."""
    plan, model = plan_export(typed_model, options, host, one_of_several)
    expected, found = _assess(plan, model, memory_limit)
    findings, remedies = [], []
    for finding in [*found, *plan.findings]:
        own = list(_remedies(finding, plan, model, memory_limit))
        tried = "".join(f"{remedy.label}: that is enough. " for remedy in own if remedy.action == "change")
        findings.append(_overridable(replace(finding, fix=tried + finding.fix), options.force))
        remedies += own
    findings = most_important_first(findings)
    report = PlanReport(
        title=plan.title,
        recipe=plan.recipe,
        target=plan.recipe.target,
        environment=plan.toolchain.name,
        export=plan.destination.folder,
        steps=expected.steps,
        cached=expected.cached,
        estimate=expected.estimate,
        findings=findings,
        remedies=remedies,
        blocked=findings[0].severity == "error",
    )
    return Preflight(replace(plan, findings=findings), report)


def _assess(plan: ExportPlan, model: Model, memory_limit: int | None) -> tuple[Forecast, list[Finding]]:
    tasks = Tasks(plan, model)
    expected = forecast(tasks)
    loads = list(map(tasks.load, expected.components))
    return expected, [
        *filter(None, [shortages.memory_shortage(tasks, expected, memory_limit)]),
        *filter(None, [shortages.device_shortage(tasks, expected)]),
        *filter(None, [range_cost(tasks, expected.components)]),
        *shortages.disk_shortages(expected),
        *shortages.path_excesses(tasks),
        *tasks.backend.known_faults(plan.target, tasks.builder_host, loads),
    ]


def _overridable(finding: Finding, force: bool) -> Finding:
    if finding.severity != "error":
        return finding
    if force:
        return replace(finding, severity="warning")
    return replace(finding, fix=f"{finding.fix}\nTo try it all the same, add --force.")


def _remedies(finding: Finding, plan: ExportPlan, model: Model, memory_limit: int | None) -> Iterator[Remedy]:
    """A change is offered only if the preflight comes out clear of that kind of finding with it."""

    def cures(changed: ExportPlan) -> bool:
        return all(other.category != finding.category for other in _assess(changed, model, memory_limit)[1])

    host, recipe = plan.host, plan.recipe
    if finding.category in ("device-busy", "device-memory") and host.gpu:
        alike = (gpu for gpu in host.gpus if gpu != host.gpu and gpu.architecture == host.gpu.architecture)
        if gpu := next((gpu for gpu in alike if cures(replace(plan, host=replace(host, device=gpu.uuid)))), None):
            yield Remedy(finding.code, f"Use GPU {gpu.number}, {gpu.name}", "change", {"device": gpu.uuid})
    if finding.category in ("host-memory", "device-memory", "compiler-bug"):
        if recipe.batches != [1] and cures(replace(plan, recipe=replace(recipe, batches=[1]))):
            yield Remedy(finding.code, "Draw one picture at a time", "change", {"batches": ["1"]})
        apart = replace(recipe, static=True)
        if recipe.sizes[1:] and not (recipe.static or recipe.size_range) and cures(replace(plan, recipe=apart)):
            yield Remedy(finding.code, "Build an engine for each size", "change", {"static": True})
        sizes = recipe.sizes[:1] * bool(recipe.size_texts[1:])
        sizes += smaller_sizes(recipe.sizes, model.facts.family, model.facts.practice)
        alone = {size: replace(plan, recipe=replace(recipe, sizes=[size], size_range=None)) for size in sizes}
        if size := next((size for size in sizes if cures(alone[size])), None):
            yield Remedy(finding.code, f"Use the size {size}", "change", {"sizes": [str(size)]})
    if finding.category == "disk-space" and (held := cache_usage().bytes):
        yield Remedy(finding.code, f"Clear the cache ({bytes_text(held)})", "clear-cache")
    for target in installable_targets():
        if install_advice(target) in finding.fix:
            yield Remedy(finding.code, f"Set up {target}", "install", install=target)
