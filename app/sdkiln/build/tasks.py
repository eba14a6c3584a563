"""The steps that turn one model into an export: what each asks of a worker, costs, and is cached by."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic

from sdkiln.build import estimates
from sdkiln.build.cache import Cache, cache_key
from sdkiln.build.coverage import networks_of
from sdkiln.build.recipe import ExportPlan
from sdkiln.environments.targets import backend_path, backends
from sdkiln.environments.toolchain import BASE
from sdkiln.jobs.history import CostedStep
from sdkiln.models.model import Model
from sdkiln.system.files import file_stamp
from sdkiln.system.launch import Launch
from sdkiln_backends.protocol import steps
from sdkiln_backends.protocol.backend import Rung
from sdkiln_backends.protocol.costs import Load
from sdkiln_backends.protocol.interface import interface_of
from sdkiln_backends.protocol.model import Network, Precision
from sdkiln_backends.protocol.records import Record

CHECK_TITLE = "Check the engines"
_MODEL_LIBRARIES = ("torch", "diffusers", "transformers")


@dataclass(frozen=True)
class EnginePlan:
    network: Network
    precision: Precision
    rungs: tuple[Rung, ...] = ()  # climbed so far; the last is in force

    @property
    def blueprint(self) -> steps.Blueprint:
        part = self.network
        return steps.Blueprint(part.family, part.role, part.config, part.pixels_per_latent, self.precision)


@dataclass(frozen=True)
class Task(Generic[Record]):
    step: CostedStep
    key: str
    answer: type[Record]
    request: steps.Request
    launch: Launch = field(default_factory=Launch)


class Tasks:
    def __init__(self, plan: ExportPlan, model: Model) -> None:
        self.plan, self.model, self.backend = plan, model, backends()[plan.target.backend]
        self.networks = networks_of(model, plan.recipe)
        self.builder_host = plan.toolchain.seen_from(plan.host)
        # Tracing needs the app's own libraries, whichever Python builds.
        self._tracer = plan.toolchain if plan.toolchain.shares_app_python else BASE
        self._tracer_packages = self._tracer.seen_from(plan.host).packages
        self.file_stamps = self.stamp_files()
        self.weight_hashes: dict[str, str] = {}

    def hashing(self) -> Task[steps.WeightHashes]:
        request = steps.HashWeights({role: part.weights for role, part in self.model.parts.items()})
        step = estimates.costed("hash", "Read the weights", "hash", estimates.hash_cost(self.model))
        return Task(step, cache_key("hashes", self.file_stamps, request), steps.WeightHashes, request)

    def evidence(self, network: Network) -> Task[steps.Evidence]:
        part, weights_hash = self.model.parts[network.role], self.weight_hashes.get(network.role)
        network = network.smallest
        title = f"Run the {network.title} in PyTorch"
        step = estimates.costed(f"evidence-{network.name}", title, "evidence", estimates.evidence_cost(network, part))
        key = cache_key("evidence", steps.EVIDENCE_REVISION, self._versions(_MODEL_LIBRARIES), network, weights_hash)
        request = steps.RecordEvidence(network, part.weights, self.model.loras)
        return Task(step, key, steps.Evidence, request, self._tracer.launch())

    def graphs(self, components: list[EnginePlan]) -> Task[steps.Graphs]:
        blueprints = list({wanted.blueprint.file_name: wanted.blueprint for wanted in components}.values())
        cost = estimates.trace_cost([self.model.parts[blueprint.role] for blueprint in blueprints])
        name = "-".join(["trace", *(blueprint.precision for blueprint in blueprints)])
        step = estimates.costed(name, "Trace the graphs", "trace", cost)
        return Task(step, self._graph_key(blueprints), steps.Graphs, steps.Trace(blueprints), self._tracer.launch())

    def engine(self, wanted: EnginePlan, graphs: Path = Path()) -> Task[steps.Engine]:
        """To be run, it needs the folder of the `graphs`."""
        network, target, cost = wanted.network, self.plan.target, self.backend.build_cost(self.load(wanted))
        way = [wanted.precision, *(rung.name for rung in wanted.rungs[-1:])]
        name, title = "-".join(["build", network.name, *way]), f"Build the {network.title} ({', '.join(way)})"
        request = steps.Build(
            backend_path(target.backend), target, network.title, None, self.model.parts[network.role].weights
        )
        made_from: object
        if self.backend.takes_graph:
            made_from = [self._graph_key([wanted.blueprint]), network.profile]
            request = replace(request, graph=graphs / wanted.blueprint.file_name, inputs=input_ranges(network))
        else:
            options = wanted.rungs[-1].options if wanted.rungs else {}
            siblings = self.model.networks([network.size or self.plan.recipe.sizes[0]])
            request = replace(request, source=steps.Source(network, wanted.precision, siblings, options, cost.seconds))
            made_from = [
                network,
                wanted.precision,
                options,
                [self.builder_host.packages.get(n) for n in self.backend.needs],
            ]
        key = cache_key("engine", self.backend.revision, target, made_from, self.weight_hashes.get(network.role))
        launch = self.plan.toolchain.launch(self.backend.worker_environment(self.builder_host))
        return Task(estimates.costed(name, title, f"build {target}", cost), key, steps.Engine, request, launch)

    def next_rung(self, wanted: EnginePlan) -> EnginePlan | None:
        ladder = self.backend.ladder(wanted.network)
        return replace(wanted, rungs=tuple(ladder[: len(wanted.rungs) + 1])) if ladder[len(wanted.rungs) :] else None

    def as_cached(self, wanted: EnginePlan) -> EnginePlan:
        """On the rung that built it before, so that a failure of many minutes is not gone through again."""
        tried: EnginePlan | None = wanted
        while tried and not Cache().get(self.engine(tried).key, steps.Engine):
            tried = self.next_rung(tried)
        return tried or wanted

    def all_for(self, components: list[EnginePlan]) -> list[Task[Any]]:
        tasks: list[Task[Any]] = [self.evidence(network) for network in self.networks if self.plan.recipe.check]
        tasks += [self.graphs(components)] if components and self.backend.takes_graph else []
        return list({task.key: task for task in (*tasks, *map(self.engine, components))}.values())

    def last_steps(self, components: list[EnginePlan], number: int = 1, copied_bytes: int = 0) -> list[CostedStep]:
        """Putting the export together, and then the check if there will be one."""
        cost = estimates.gather_cost(copied_bytes)
        last = [estimates.costed(f"gather-{number}", "Put the export together", "gather", cost)]
        if self.plan.recipe.check and not self.backend.cannot_run(self.plan.target, self.builder_host):
            cost = estimates.check_cost(self.model, list(map(self.load, components)), self.backend)
            last.append(estimates.costed(f"check-{number}", CHECK_TITLE, f"check {self.backend.name}", cost))
        return last

    def load(self, wanted: EnginePlan) -> Load:
        return estimates.load_of(wanted.network, self.model.parts[wanted.network.role], wanted.precision)

    def stamp_files(self) -> dict[str, list[int]]:
        files = {piece.file for piece in self.model.pieces}
        return {file: file_stamp(Path(file)) for file in files if Path(file).exists()}

    def _graph_key(self, blueprints: list[steps.Blueprint]) -> str:
        return cache_key("graph", steps.GRAPH_REVISION, self._versions(_MODEL_LIBRARIES), blueprints)

    def _versions(self, libraries: tuple[str, ...]) -> list[str | None]:
        return [self._tracer_packages.get(library) for library in libraries]


def input_ranges(network: Network) -> dict[str, steps.InputRange]:
    corners = (interface_of(each)[0] for each in (network.smallest, network, network.largest))
    return {specs[0].name: steps.InputRange(*(spec.shape for spec in specs)) for specs in zip(*corners, strict=True)}


def download_step(plan: ExportPlan) -> CostedStep | None:
    if not (download := plan.location.download):
        return None
    cost = estimates.download_cost(sum(download.sizes.values()))
    return estimates.costed("download", f"Download {download.repository}", "download", cost)
