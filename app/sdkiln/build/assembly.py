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

_Files = dict[str, tuple[Path, manifest.FileRecord]]  # each file in the cache, by its name in the export


def assemble(
    session: Session, runner: TaskRunner, engines: list[EnginePlan], step: Step, folder: Path, identity: str
) -> None:
    """Writes the export into `folder`. The manifest comes last, so a folder that has one is whole."""
    tasks, files = runner.tasks, _Files()
    components = [_component(runner, planned, runner.graph_hash(planned, engines), files) for planned in engines]
    empty_staging(folder)
    backend, sizes, tokenizers = tasks.backend, tasks.plan.recipe.sizes, tasks.model.tokenizer_files
    copied = {root + name: path for root in backend.tokenizer_roots(sizes) for name, path in tokenizers.items()}
    linked = {name: source for name, (source, _) in files.items()}
    request = steps.Gather(folder, copied, linked, backend.documents(tasks.model.facts, sizes, list(tokenizers)))
    gathered = session.run(step, request, steps.Gathered, launch=tasks.builder, writes_to=folder)
    written = manifest.Manifest(
        format=manifest.EXPORT_FORMAT,
        version=manifest.EXPORT_VERSION,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        identity=identity,
        recipe=to_json(tasks.plan.recipe),
        model=tasks.model.facts,
        components=components,
        files=gathered.copied | {name: record for name, (_, record) in files.items()},
        environment=tasks.plan.environment,
    )
    write_record(folder / manifest.MANIFEST_NAME, written)


def _component(runner: TaskRunner, planned: EnginePlan, graph_hash: str, files: _Files) -> manifest.Component:
    """Describes one built engine for the manifest, and adds its files to `files`."""
    network, tasks = planned.network, runner.tasks
    engine, (inputs, outputs) = runner.make(build := tasks.engine(planned)), interface_of(network)
    folders, reference = tasks.backend.folders(network, tasks.plan.recipe.sizes), None
    for folder, (name, record) in itertools.product(folders, engine.files.items()):
        files[f"{folder}/{name}"] = build.files / name, record
    if tasks.plan.recipe.check:
        task, reference = tasks.reference(network), f"{folders[0]}/{steps.REFERENCE_NAME}"
        files[reference] = task.files / steps.REFERENCE_NAME, runner.make(task).file
    return manifest.Component(
        name=network.name,
        role=network.role,
        target=tasks.plan.target,
        precision=planned.precision,
        weights_sha256=tasks.weight_hashes[network.role],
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
