"""Puts finished engines, their references and a manifest together in one folder."""

import itertools
from datetime import UTC, datetime
from pathlib import Path

from sdkiln.build.task_runner import TaskRunner
from sdkiln.build.tasks import EnginePlan
from sdkiln.exports.staging import empty_staging
from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Step
from sdkiln_backends.protocol import manifest, steps
from sdkiln_backends.protocol.interface import interface_of
from sdkiln_backends.protocol.records import to_json, write_record


class Assembly:
    def __init__(self, runner: TaskRunner) -> None:
        self._runner, self._tasks, self._plan, self._model = runner, runner.tasks, runner.tasks.plan, runner.tasks.model
        self._sources: dict[str, Path] = {}
        self._files: dict[str, manifest.FileRecord] = {}
        self._components: list[manifest.Component] = []

    def add(self, planned: EnginePlan, graph_hash: str) -> None:
        """Its tasks must have been made."""
        network, runner, tasks = planned.network, self._runner, self._tasks
        engine = runner.make(tasks.engine(planned))
        files, (inputs, outputs) = runner.files(tasks.engine(planned)), interface_of(network)
        folders, reference = tasks.backend.folders(network, self._plan.recipe.sizes), None
        for folder, (name, record) in itertools.product(folders, engine.files.items()):
            self._include(f"{folder}/{name}", files / name, record)
        if self._plan.recipe.check:
            task, reference = tasks.reference(network), f"{folders[0]}/{steps.REFERENCE_NAME}"
            self._include(reference, runner.files(task) / steps.REFERENCE_NAME, runner.make(task).file)
        self._components.append(
            manifest.Component(
                name=network.name,
                role=network.role,
                target=self._plan.target,
                precision=planned.precision,
                weights_sha256=self._tasks.weight_hashes[network.role],
                graph_sha256=graph_hash,
                profile=network.profile,
                inputs=inputs,
                outputs=outputs,
                engine=f"{folders[0]}/{engine.entry}",
                reference=reference,
                notes=[fallback.note for fallback in planned.fallbacks],
                on_cpu=any(fallback.options.get("on_cpu") for fallback in planned.fallbacks),
                sizes=network.sizes,
            )
        )

    def write(self, session: Session, step: Step, folder: Path, identity: str) -> None:
        """The manifest comes last, so a folder that has one is whole."""
        empty_staging(folder)
        backend, sizes, tokenizers = self._tasks.backend, self._plan.recipe.sizes, self._model.tokenizer_files
        copied = {root + name: path for root in backend.tokenizer_roots(sizes) for name, path in tokenizers.items()}
        request = steps.Gather(
            folder, copied, self._sources, backend.documents(self._model.facts, sizes, list(tokenizers))
        )
        gathered = session.run(step, request, steps.Gathered, launch=self._tasks.builder, writes_to=folder)
        record = manifest.Manifest(
            format=manifest.EXPORT_FORMAT,
            version=manifest.EXPORT_VERSION,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            identity=identity,
            recipe=to_json(self._plan.recipe),
            model=self._model.facts,
            components=self._components,
            files=gathered.copied | self._files,
            environment=self._plan.environment,
        )
        write_record(folder / manifest.MANIFEST_NAME, record)

    def _include(self, name: str, source: Path, record: manifest.FileRecord) -> None:
        self._sources[name], self._files[name] = source, record
