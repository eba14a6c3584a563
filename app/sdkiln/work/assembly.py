"""Puts finished engines, their evidence and a manifest together in one folder."""

from datetime import UTC, datetime
from pathlib import Path

from sdkiln.exports.staging import empty_staging
from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Step
from sdkiln.planning.tasks import Wanted
from sdkiln.work.parts import PartMaker
from sdkiln_backends.protocol import manifest, steps
from sdkiln_backends.protocol.model import PROMPT_TOKENS
from sdkiln_backends.protocol.records import to_json, write_record


class Assembly:
    def __init__(self, maker: PartMaker) -> None:
        self._maker, self._tasks, self._plan, self._model = maker, maker.tasks, maker.tasks.plan, maker.tasks.model
        self._sources: dict[str, Path] = {}
        self._files: dict[str, manifest.FileRecord] = {}
        self._components: list[manifest.Component] = []

    def add(self, wanted: Wanted) -> None:
        """Makes whatever of the component is not made yet."""
        network, maker, evidence_name = wanted.network, self._maker, None
        graph = maker.make(self._tasks.graph(wanted))
        engine_task = self._tasks.engine(wanted)
        engine = maker.make(engine_task)
        for name, record in engine.files.items():
            self._include(f"{network.name}/{name}", maker.files(engine_task) / name, record)
        if self._plan.recipe.check:
            task, evidence_name = self._tasks.evidence(network), f"{network.name}/{steps.EVIDENCE_NAME}"
            self._include(evidence_name, maker.files(task) / steps.EVIDENCE_NAME, maker.make(task).file)
        height, width = (network.size.height, network.size.width) if network.size else (None, None)
        shape = manifest.Shape(network.batch, height, width, None if network.role == "vae_decoder" else PROMPT_TOKENS)
        self._components.append(
            manifest.Component(
                name=network.name,
                role=network.role,
                target=self._plan.target,
                precision=wanted.precision,
                weights_sha256=self._tasks.weight_hashes[network.role],
                graph_sha256=graph.sha256,
                profile=manifest.Profile(shape, shape, shape),
                inputs=graph.inputs,
                outputs=graph.outputs,
                engine=f"{network.name}/{engine.entry}",
                evidence=evidence_name,
            )
        )

    def write(self, session: Session, step: Step, folder: Path, identity: str) -> None:
        """The manifest comes last, so a folder that has one is whole."""
        empty_staging(folder)
        request = steps.Gather(folder, self._model.tokenizer_files, self._sources)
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
