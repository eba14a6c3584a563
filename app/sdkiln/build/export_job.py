"""The export job: from a model to a checked folder."""

import contextlib
import hashlib
from dataclasses import replace
from pathlib import Path

from sdkiln.build.assembly import Assembly
from sdkiln.build.cache import Cache, cache_key
from sdkiln.build.cache_limit import using_cache
from sdkiln.build.fallbacks import climbed, rung_findings
from sdkiln.build.plan import replanned
from sdkiln.build.precision import choose_precision, likely_precision, may_raise_precision, raised_to_fp32
from sdkiln.build.recipe import ExportPlan
from sdkiln.build.task_runner import TaskRunner
from sdkiln.build.tasks import EnginePlan, Task, Tasks, download_step
from sdkiln.environments.store import usable
from sdkiln.exports.check_job import keep_check, run_check
from sdkiln.exports.checks import store_check, stored_check
from sdkiln.exports.placement import existing_export, publish
from sdkiln.exports.running import CannotRunError, runnable_export
from sdkiln.exports.staging import staging_beside
from sdkiln.jobs.history import CostedStep
from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Result, Step
from sdkiln.models.adjustments import Adjustments
from sdkiln.models.model import Model
from sdkiln.models.opening import open_model
from sdkiln.system.processes import command_line
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.manifest import read_manifest
from sdkiln_backends.protocol.model import Network
from sdkiln_backends.protocol.records import Json, from_json
from sdkiln_backends.protocol.steps import Downloaded, WeightHashes


def export_job(session: Session, work: Json) -> Result:
    plan = from_json(ExportPlan, work)
    for finding in plan.findings:
        session.note(finding)
    if usable(plan.toolchain) != plan.toolchain:  # its packages changed while the job was queued
        plan = replanned(plan, plan.host)
    with using_cache(), staging_beside(plan.destination.folder, session.job.id) as staging:
        return Export(session, Tasks(plan, _fetch_model(session, plan))).run(staging)


def _fetch_model(session: Session, plan: ExportPlan) -> Model:
    download, step = plan.location.download, download_step(plan)
    if not (download and step):
        return open_model(plan.location)
    # The steps that follow are known once the model is here; until then one stands in for them.
    session.plan([step, Step("rest", "Build the engines", step.seconds, "rest")])
    return open_model(plan.location, session.run(step, download, Downloaded, writes_to=download.cache).folder)


class Export:
    def __init__(self, session: Session, tasks: Tasks) -> None:
        self._session, self._tasks, self._plan, self._recipe = session, tasks, tasks.plan, tasks.plan.recipe
        self._maker = TaskRunner(session, tasks)
        self._wanted = [EnginePlan(network, likely_precision(self._recipe, network)) for network in tasks.networks]
        self._round = 1  # one more each time that a component is rebuilt in fp32

    def run(self, staging: Path) -> Result:
        with contextlib.closing(self._maker.lookahead):
            return self._run(staging)

    def _run(self, staging: Path) -> Result:
        hashing = self._tasks.hashing()
        self._announce(hashing.step)
        self._trace_ahead(hashing)
        self._tasks.weight_hashes = self._maker.make(hashing).parts
        self._note_other_weights()
        identity = self._identity()
        if existing := existing_export(self._plan.destination, identity):
            return self._reuse(existing)
        self._maker.reuse_cached(self._tasks.all_for([]))
        self._wanted = [self._with_precision(network) for network in self._tasks.networks]
        while True:
            self._announce()
            self._maker.reuse_cached(self._tasks.all_for(self._wanted))
            for index in self._build_ahead():
                self._build(index)
            assembly = Assembly(self._maker)
            for wanted in self._wanted:
                assembly.add(wanted, self._maker.graph_hash(wanted, self._wanted))
            assembly.write(self._session, self._last_steps()[0], staging, identity)
            check = self._check(staging, self._plan.destination.folder)
            if not self._raise_precision(check):
                break
            self._round += 1
        store_check(staging, check)
        export = publish(staging, self._plan.destination)
        self._note_rungs(export)
        if check.status == "not-run":  # its advice names the folder, which may have been given a number
            return Result(export, keep_check(export, self._check(export, export)))
        return Result(export, stored_check(export))

    def _trace_ahead(self, hashing: Task[WeightHashes]) -> None:
        """The graphs need no weights, so they can be traced while those are read."""
        if self._tasks.backend.takes_graph:
            tracing, cache = self._tasks.graphs(self._wanted), Cache()
            uncached = not (cache.get(hashing.key, hashing.answer) or cache.get(tracing.key, tracing.answer))
            if uncached and self._maker.lookahead.has_room(hashing.step, [tracing.step]):
                self._maker.lookahead.begin([tracing])

    def _build_ahead(self) -> list[int]:
        """Starts the small parts beside the UNet, if there is room. Gives the order in which to see to them all."""
        engines = [self._maker.engine_task(wanted, self._wanted) for wanted in self._wanted]
        order, roles = list(range(len(engines))), [wanted.network.role for wanted in self._wanted]
        due = [index for index in order if self._maker.is_due(engines[index])]
        unets = [index for index in due if roles[index] == "unet"]
        small = [engines[index] for index in due if index not in unets]
        if unets and self._maker.lookahead.has_room(engines[unets[0]].step, [task.step for task in small]):
            self._maker.lookahead.begin(small)
            order.sort(key=lambda index: index not in unets)
            self._session.plan([*(engines[index].step for index in order), *self._last_steps()])
        return order

    def _build(self, index: int) -> None:
        while True:
            wanted = self._wanted[index]
            try:
                self._maker.make(self._maker.engine_task(wanted, self._wanted))
            except KilnError as error:
                self._wanted[index] = climbed(self._tasks, wanted, error)
                next_try = self._wanted[index].rungs[-1].note
                self._session.note(replace(error.finding, fix=next_try, severity="warning"))
                self._announce()
            else:
                return

    def _note_rungs(self, export: Path) -> None:
        for finding in rung_findings(read_manifest(export)):
            self._session.note(finding)

    def _announce(self, *first: Step) -> None:
        self._session.plan([*first, *(task.step for task in self._tasks.all_for(self._wanted)), *self._last_steps()])

    def _last_steps(self) -> list[CostedStep]:
        return self._tasks.last_steps(self._wanted, self._round)

    def _note_other_weights(self) -> None:
        if self._plan.former_weights not in ({}, self._tasks.weight_hashes):
            title = "The model's weights are not those that the old export was made from"
            fix = "If the file was replaced, name the right one with --model."
            self._session.note(Finding("model-differs", "model-access", title, self._recipe.model, fix, "warning"))

    def _identity(self) -> str:
        """Equal for two exports that would come out the same, wherever their model lies."""
        model = self._tasks.model
        tokenizers = {
            name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in model.tokenizer_files.items()
        }
        keys = [task.key for task in self._tasks.all_for(self._wanted)]
        recipe = replace(self._recipe, model="", adjustments=Adjustments())  # the facts and the keys cover both
        return cache_key("export", recipe, model.facts, tokenizers, keys)

    def _with_precision(self, network: Network) -> EnginePlan:
        peak = self._maker.make(self._tasks.evidence(network)).peak_activation if self._recipe.check else None
        precision, reason = choose_precision(self._recipe, network, peak)
        if reason:
            self._session.note(reason)
        return self._tasks.as_cached(EnginePlan(network, precision))

    def _raise_precision(self, check: Check) -> bool:
        """Moves each component that gave NaN to fp32. False if there is none to move."""
        before = list(self._wanted)
        for index, wanted in enumerate(before):
            network = wanted.network
            if network.name in check.not_finite and may_raise_precision(self._recipe, network, wanted.precision):
                self._session.note(raised_to_fp32(network, f"Its {wanted.precision} engine gave NaN in the check."))
                self._wanted[index] = EnginePlan(network, "fp32")
        return self._wanted != before

    def _check(self, folder: Path, known_as: Path) -> Check:
        try:
            host = self._plan.host  # only the card that the plan was made for
            runnable = runnable_export(folder, replace(host, gpus=[host.gpu] if host.gpu else []), self._plan.toolchain)
        except CannotRunError as error:
            return error.as_check(known_as)
        if not self._recipe.check:
            fix = f"To see it draw, run: {command_line('sdkiln', 'check', str(known_as))}"
            skipped = Finding("check-skipped", "configuration", "The check was skipped", fix=fix, severity="info")
            return Check("not-run", "The check was skipped, as asked.", [skipped])
        return run_check(self._session, self._last_steps()[-1], runnable, verify_hashes=False)

    def _reuse(self, export: Path) -> Result:
        title = "This export was already built, so it is used again"
        self._session.note(Finding("export-reused", "harmless", title, severity="info"))
        self._note_rungs(export)
        check = stored_check(export)
        passed = check is not None and check.status == "passed"
        self._session.plan([] if passed else self._last_steps()[1:])
        return Result(export, check if passed else keep_check(export, self._check(export, export)))
