"""Does a model's tasks, or takes their results from the cache."""

from pathlib import Path
from typing import Any

from sdkiln.exports.cache import Cache
from sdkiln.jobs.session import Session
from sdkiln.planning.tasks import Task, Tasks, Wanted
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.records import Record
from sdkiln_backends.protocol.steps import Engine


class PartMaker:
    def __init__(self, session: Session, tasks: Tasks) -> None:
        self._session, self.tasks = session, tasks
        self._cache = Cache()
        self._made: dict[str, Any] = {}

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
            with self._cache.making(task.key) as folder:
                result = self._session.run(task.step, task.request, task.answer, folder, task.launch)
                self._require_unchanged_files()
                self._cache.commit(task.key, result)
            self._made[task.key] = result
        made: Record = self._made[task.key]
        return made

    def build(self, wanted: Wanted, components: list[Wanted]) -> tuple[Engine, str]:
        """One of the `components`. Also gives the hash of its graph, which is empty if the backend takes none."""
        if not self.tasks.backend.takes_graph:
            return self.make(self.tasks.engine(wanted)), ""
        graphs = self.tasks.graphs(components)
        graph_hash = self.make(graphs).hashes[wanted.blueprint.file_name]
        return self.make(self.tasks.engine(wanted, self.files(graphs))), graph_hash

    def _require_unchanged_files(self) -> None:
        if self.tasks.stamp_files() != self.tasks.file_stamps:
            title = f"{self.tasks.model.facts.name} was changed, moved or deleted during the export"
            raise failure(
                "model-changed", "model-access", title, fix="Export again, and leave it in place until the end."
            )
