"""Puts finished engines, their evidence and a manifest together in one folder."""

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
    def __init__(self, maker: TaskRunner) -> None:
        self._maker, self._tasks, self._plan, self._model = maker, maker.tasks, maker.tasks.plan, maker.tasks.model
        self._sources: dict[str, Path] = {}
        self._files: dict[str, manifest.FileRecord] = {}
        self._components: list[manifest.Component] = []

    def add(self, wanted: EnginePlan, graph_hash: str) -> None:
        """Its tasks must have been made."""
        network, maker, tasks = wanted.network, self._maker, self._tasks
        engine = maker.make(tasks.engine(wanted))
        files, (inputs, outputs) = maker.files(tasks.engine(wanted)), interface_of(network)
        folders, evidence_name = tasks.backend.folders(network, self._plan.recipe.sizes), None
        for folder, (name, record) in itertools.product(folders, engine.files.items()):
            self._include(f"{folder}/{name}", files / name, record)
        if self._plan.recipe.check:
            task, evidence_name = tasks.evidence(network), f"{folders[0]}/{steps.EVIDENCE_NAME}"
            self._include(evidence_name, maker.files(task) / steps.EVIDENCE_NAME, maker.make(task).file)
        self._components.append(
            manifest.Component(
                name=network.name,
                role=network.role,
                target=self._plan.target,
                precision=wanted.precision,
                weights_sha256=self._tasks.weight_hashes[network.role],
                graph_sha256=graph_hash,
                profile=network.profile,
                inputs=inputs,
                outputs=outputs,
                engine=f"{folders[0]}/{engine.entry}",
                evidence=evidence_name,
                notes=[rung.note for rung in wanted.rungs],
                on_cpu=any(rung.options.get("on_cpu") for rung in wanted.rungs),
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
        gathered = session.run(step, request, steps.Gathered, writes_to=folder)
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
