"""Settles all that an export depends on before any work starts, or refuses."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from sdkiln.exports.placement import Destination, choose_destination, export_name
from sdkiln.models.opening import PRACTICE_NOTE, Location, find_model
from sdkiln.planning.sizes import parse_sizes, usual_sizes
from sdkiln.planning.targets import AUTO, backends, choose_target
from sdkiln_backends.protocol.findings import Finding, failure
from sdkiln_backends.protocol.host import Host, Target
from sdkiln_backends.protocol.model import Precision, Size


@dataclass(frozen=True)
class ExportOptions:
    """As the user gave them."""

    target: str = AUTO
    sizes: list[str] = field(default_factory=list)
    precision: Precision | None = None
    vae_precision: Precision | None = None
    check: bool = True
    out: Path | None = None


@dataclass(frozen=True)
class Recipe:
    """What to build. The manifest records it."""

    model: str
    target: str
    sizes: list[Size]
    precision: Precision
    vae_precision: Precision | None
    check: bool


@dataclass(frozen=True)
class ExportPlan:
    recipe: Recipe
    location: Location
    target: Target
    host: Host
    destination: Destination
    findings: list[Finding]

    @property
    def title(self) -> str:
        return f"Export {self.location.name} at {', '.join(map(str, self.recipe.sizes))} to {self.target}"


def plan_export(typed_model: str, options: ExportOptions, host: Host, one_of_several: bool = False) -> ExportPlan:
    sizes = parse_sizes(options.sizes)
    location, model = find_model(typed_model)
    choice = choose_target(options.target, host)
    precisions = backends()[choice.target.backend].precisions(choice.target)
    for wanted in (options.precision, options.vae_precision):
        if wanted and wanted not in precisions:
            title, fix = f"The target {choice.target} has no {wanted}", f"Choose {' or '.join(precisions)}."
            raise failure("precision-unsupported", "configuration", title, fix=fix)
    sizes = sizes or usual_sizes(model.facts.family, model.facts.practice)[:1]
    precision = options.precision or precisions[0]
    recipe = Recipe(location.text, str(choice.target), sizes, precision, options.vae_precision, options.check)
    name = export_name(model.facts.name, sizes, choice.target)
    destination = choose_destination(options.out, name, one_of_several, recipe)
    reason = Finding("target-chosen", "harmless", f"The target is {choice.target}", choice.reason, severity="info")
    findings = [*choice.findings, *([PRACTICE_NOTE] if model.facts.practice else []), reason]
    return ExportPlan(recipe, replace(location, name=model.facts.name), choice.target, host, destination, findings)


def replanned(plan: ExportPlan, host: Host) -> ExportPlan:
    """For a later attempt: packages and cards may have changed since, and the cache's keys must say so."""
    wanted = plan.target.backend if plan.target.gpu else str(plan.target)
    target = choose_target(wanted, host).target
    return replace(plan, host=host, target=target, recipe=replace(plan.recipe, target=str(target)))
