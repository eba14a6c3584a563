"""The export job: from a model to a checked folder."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from sdkiln.exports.cache import cache_key
from sdkiln.exports.cache_limit import using_cache
from sdkiln.exports.checks import store_check, stored_check
from sdkiln.exports.placement import existing_export, publish
from sdkiln.exports.staging import staging_beside
from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Result, Step
from sdkiln.models.model import Model
from sdkiln.models.opening import open_model
from sdkiln.planning import estimates
from sdkiln.planning.plan import ExportPlan
from sdkiln.planning.precision import choose_precision, may_raise_precision, raised_to_fp32
from sdkiln.planning.running import CannotRunError, runnable_export
from sdkiln.planning.targets import backends
from sdkiln.system.processes import command_line
from sdkiln.work.assembly import Assembly, Wanted
from sdkiln.work.parts import PartMaker, Task
from sdkiln.work.pictures import CHECK_TITLE, keep_check, run_check
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.model import Network
from sdkiln_backends.protocol.records import Json, from_json
from sdkiln_backends.protocol.steps import Downloaded, Evidence


def export_job(session: Session, work: Json) -> Result:
    plan = from_json(ExportPlan, work)
    for finding in plan.findings:
        session.note(finding)
    with using_cache(), staging_beside(plan.destination.folder, session.job.id) as staging:
        return _Export(session, plan, _fetch_model(session, plan)).run(staging)


def _fetch_model(session: Session, plan: ExportPlan) -> Model:
    download = plan.location.download
    if download is None:
        return open_model(plan.location)
    seconds = estimates.download_seconds(sum(download.sizes.values()))
    step = Step("download", f"Download {download.repository}", seconds, "download")
    # The steps that follow are known once the model is here; until then one stands in for them.
    session.plan([step, Step("rest", "Build the engines", step.seconds, "rest")])
    return open_model(plan.location, session.run(step, download, Downloaded, writes_to=download.cache).folder)


class _Export:
    def __init__(self, session: Session, plan: ExportPlan, model: Model) -> None:
        self._session, self._plan, self._recipe, self._model = session, plan, plan.recipe, model
        self._backend = backends()[plan.target.backend]
        self._maker = PartMaker(session, plan, model)
        self._networks = model.networks(plan.recipe.sizes)
        self._wanted = [Wanted(network, plan.recipe.precision) for network in self._networks]
        self._round = 1  # one more each time that a component is rebuilt in fp32

    def run(self, staging: Path) -> Result:
        hashing = self._maker.hashing()
        self._announce(hashing.step)
        self._maker.weight_hashes = self._maker.make(hashing).parts
        identity = self._identity()
        if existing := existing_export(self._plan.destination, identity):
            return self._reuse(existing)
        self._maker.reuse_cached([task for task in self._tasks() if task.answer is Evidence])
        self._wanted = [self._with_precision(network) for network in self._networks]
        while True:
            self._announce()
            self._maker.reuse_cached(self._tasks())
            assembly = Assembly(self._plan, self._model, self._maker)
            for wanted in self._wanted:
                assembly.add(wanted)
            assembly.write(self._session, self._gather_step(), staging, identity)
            check = self._check(staging, self._plan.destination.folder)
            if not self._raise_precision(check):
                break
            self._round += 1
        store_check(staging, check)
        export = publish(staging, self._plan.destination)
        if check.status == "not-run":  # its advice names the folder, which may have been given a number
            return Result(export, keep_check(export, self._check(export, export)))
        return Result(export, stored_check(export))

    def _tasks(self) -> list[Task[Any]]:
        maker = self._maker
        tasks: list[Task[Any]] = [maker.evidence(network) for network in self._networks if self._recipe.check]
        for wanted in self._wanted:
            tasks += [maker.graph(wanted.network, wanted.precision), maker.engine(wanted.network, wanted.precision)]
        return tasks

    def _announce(self, *first: Step) -> None:
        self._session.plan([*first, *(task.step for task in self._tasks()), self._gather_step(), *self._check_steps()])

    def _gather_step(self) -> Step:
        return Step(f"gather-{self._round}", "Put the export together", 1, "gather")

    def _check_steps(self) -> list[Step]:
        """One, or none where there will be no check."""
        if not self._recipe.check or self._backend.cannot_run(self._plan.target, self._plan.host):
            return []
        seconds = estimates.check_seconds(self._model, self._networks, self._backend)
        return [Step(f"check-{self._round}", CHECK_TITLE, seconds, f"check {self._backend.name}")]

    def _identity(self) -> str:
        """Equal for two exports that would come out the same, wherever their model lies."""
        tokenizers = {
            name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in self._model.tokenizer_files.items()
        }
        keys = [task.key for task in self._tasks()]
        return cache_key("export", replace(self._recipe, model=""), self._model.facts, tokenizers, keys)

    def _with_precision(self, network: Network) -> Wanted:
        peak = self._maker.make(self._maker.evidence(network)).peak_activation if self._recipe.check else None
        precision, reason = choose_precision(self._recipe, network, peak)
        if reason:
            self._session.note(reason)
        return Wanted(network, precision)

    def _raise_precision(self, check: Check) -> bool:
        """Moves each component that gave NaN to fp32. False if there is none to move."""
        before = list(self._wanted)
        for index, wanted in enumerate(before):
            network = wanted.network
            if network.name in check.not_finite and may_raise_precision(self._recipe, network, wanted.precision):
                self._session.note(raised_to_fp32(network, f"Its {wanted.precision} engine gave NaN in the check."))
                self._wanted[index] = Wanted(network, "fp32")
        return self._wanted != before

    def _check(self, folder: Path, known_as: Path) -> Check:
        try:
            runnable = runnable_export(folder, self._plan.host)
        except CannotRunError as error:
            return error.as_check(known_as)
        if not self._recipe.check:
            fix = f"To see it draw, run: {command_line('sdkiln', 'check', str(known_as))}"
            skipped = Finding("check-skipped", "configuration", "The check was skipped", fix=fix, severity="info")
            return Check("not-run", "The check was skipped, as asked.", [skipped])
        return run_check(self._session, self._check_steps()[0], runnable, verify_hashes=False)

    def _reuse(self, export: Path) -> Result:
        title = "This export was already built, so it is used again"
        self._session.note(Finding("export-reused", "harmless", title, severity="info"))
        check = stored_check(export)
        passed = check is not None and check.status == "passed"
        self._session.plan([] if passed else self._check_steps())
        return Result(export, check if passed else keep_check(export, self._check(export, export)))
