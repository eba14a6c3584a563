"""The cached steps that turn one model into engines, and the keys that they are cached by."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from sdkiln.exports.cache import Cache, cache_key
from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Step
from sdkiln.models.model import Model
from sdkiln.planning import estimates
from sdkiln.planning.plan import ExportPlan
from sdkiln.planning.targets import backend_path, backends
from sdkiln.system.launch import Launch
from sdkiln_backends.protocol import steps
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.model import Network, Precision
from sdkiln_backends.protocol.records import Record

_MODEL_LIBRARIES = ("torch", "diffusers", "transformers")
_EXPORTER_LIBRARIES = (*_MODEL_LIBRARIES, "onnx", "onnx-ir", "onnxscript")


@dataclass(frozen=True)
class Task(Generic[Record]):
    step: Step
    key: str
    answer: type[Record]
    request: steps.Request


class PartMaker:
    def __init__(self, session: Session, plan: ExportPlan, model: Model) -> None:
        self._session, self._plan, self._model = session, plan, model
        self._backend = backends()[plan.target.backend]
        self._cache = Cache()
        self._file_stamps = self._stamp_files()
        self._made: dict[str, Any] = {}
        self.weight_hashes: dict[str, str] = {}

    def hashing(self) -> Task[steps.WeightHashes]:
        request = steps.HashWeights({role: part.weights for role, part in self._model.parts.items()})
        step = Step("hash", "Read the weights", estimates.hash_seconds(self._model), "hash")
        return Task(step, cache_key("hashes", self._file_stamps, request), steps.WeightHashes, request)

    def evidence(self, network: Network) -> Task[steps.Evidence]:
        part, weights_hash = self._model.parts[network.role], self.weight_hashes.get(network.role)
        title = f"Run the {network.title} in PyTorch"
        step = Step(f"evidence-{network.name}", title, estimates.evidence_seconds(network, part), "evidence")
        key = cache_key("evidence", steps.EVIDENCE_REVISION, self._versions(_MODEL_LIBRARIES), network, weights_hash)
        return Task(step, key, steps.Evidence, steps.RecordEvidence(network, part.weights))

    def graph(self, network: Network, precision: Precision) -> Task[steps.Graph]:
        seconds = estimates.trace_seconds(self._model.parts[network.role])
        step = Step(f"trace-{network.name}-{precision}", f"Trace the {network.title} ({precision})", seconds, "trace")
        key = cache_key("graph", steps.GRAPH_REVISION, self._versions(_EXPORTER_LIBRARIES), network, precision)
        return Task(step, key, steps.Graph, steps.Trace(network, precision))

    def engine(self, network: Network, precision: Precision) -> Task[steps.Engine]:
        part, target, graph = self._model.parts[network.role], self._plan.target, self.graph(network, precision)
        seconds = self._backend.build_seconds(part.parameters)
        title = f"Build the {network.title} ({precision})"
        step = Step(f"build-{network.name}-{precision}", title, seconds, f"build {target}")
        key = cache_key("engine", self._backend.revision, target, graph.key, self.weight_hashes.get(network.role))
        graph_file = self.files(graph) / steps.GRAPH_NAME
        request = steps.Build(backend_path(target.backend), target, network.title, graph_file, part.weights)
        return Task(step, key, steps.Engine, request)

    def files(self, task: Task[Any]) -> Path:
        return self._cache.files(task.key)

    def reuse_cached(self, tasks: list[Task[Any]]) -> None:
        """Takes them off the progress bar in advance, so that it measures only real work."""
        for task in tasks:
            if task.key not in self._made and (cached := self._cache.get(task.key, task.answer)):
                self._made[task.key] = cached
                self._session.reuse(task.step)

    def make(self, task: Task[Record]) -> Record:
        self.reuse_cached([task])
        if task.key not in self._made:
            launch = Launch(variables=self._backend.worker_environment(self._plan.host))
            with self._cache.making(task.key) as folder:
                result = self._session.run(task.step, task.request, task.answer, folder, launch)
                self._require_unchanged_files()
                self._cache.commit(task.key, result)
            self._made[task.key] = result
        made: Record = self._made[task.key]
        return made

    def _versions(self, libraries: tuple[str, ...]) -> list[str | None]:
        return [self._plan.host.packages.get(library) for library in libraries]

    def _stamp_files(self) -> dict[str, list[int]]:
        """The change time is included because tools can put a file's modification time back."""
        files = {tensor.file for part in self._model.parts.values() for tensor in part.weights.values()}
        stats = {file: Path(file).stat() for file in files if Path(file).exists()}
        return {file: [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino] for file, stat in stats.items()}

    def _require_unchanged_files(self) -> None:
        if self._stamp_files() != self._file_stamps:
            title = f"{self._model.facts.name} was changed, moved or deleted during the export"
            raise failure(
                "model-changed", "model-access", title, fix="Export again, and leave it in place until the end."
            )
