"""The selftest job: the practice model must pass the check on this device, and a wrong engine must fail it."""

import secrets
import time
from dataclasses import dataclass, replace
from pathlib import Path

from sdkiln.build.cache_limit import using_cache
from sdkiln.build.export_job import Export
from sdkiln.build.plan import ExportPlan
from sdkiln.build.selftest_report import write_report
from sdkiln.build.tasks import EnginePlan, Task, Tasks
from sdkiln.exports.placement import Destination
from sdkiln.exports.staging import staging_beside
from sdkiln.jobs.history import CostedStep
from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Result
from sdkiln.models.model import Model
from sdkiln.models.opening import open_model
from sdkiln.system.keys import cache_key
from sdkiln.system.paths import remove_tree
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.model import Network, shuffled
from sdkiln_backends.protocol.records import Json, from_json
from sdkiln_backends.protocol.spec import spec_for
from sdkiln_backends.protocol.steps import Engine, Reference, WeightHashes


@dataclass(frozen=True)
class SelftestPlan:
    export: ExportPlan
    report: Path | None  # None keeps it in the job's folder


def selftest_job(session: Session, work: Json) -> Result:
    plan, started = from_json(SelftestPlan, work), time.monotonic()
    export, model = plan.export, open_model(plan.export.location)
    session.note(*export.findings)
    control, trial = None, secrets.token_hex(8)
    with using_cache():
        check = _checked(session, _TrialTasks(export, model, model, trial), "practice")
        if check.status == "passed":
            control = _checked(session, _TrialTasks(export, _with_shuffled_weights(model), model, trial), "control")
    caught = control is not None and any(finding.code == "engine-wrong" for finding in control.findings)
    if control and not caught:
        title, fix = "The check did not catch an engine that is wrong on purpose", "Send us the report."
        missed = Finding("control-missed", "numerics", title, control.reason, fix)
        check = replace(check, status="failed", reason=f"{title}.", findings=[missed, *check.findings])
    report = plan.report or session.job.folder / "selftest.md"
    write_report(report, export, check, control, caught, time.monotonic() - started)
    verdict = "passed, and caught the engine that was wrong on purpose" if check.status == "passed" else "failed"
    return Result(check=check, summary=f"The selftest of {export.target} {verdict}.", report=report)


def _checked(session: Session, tasks: Tasks, name: str) -> Check:
    """Exports and checks a model. A failed build is returned as a failed check, since it belongs in the report."""
    folder = session.job.folder / name
    remove_tree(folder)
    tasks.plan = replace(tasks.plan, destination=Destination(folder, exact=True))
    try:
        with staging_beside(folder, session.job.id) as staging:
            check = Export(session, tasks).run(staging).check
    except KilnError as error:
        return Check("failed", f"{error.finding.title}.", [error.finding])
    assert check
    return check


def _with_shuffled_weights(model: Model) -> Model:
    role = spec_for("denoise").role
    part = model.parts[role]
    return replace(model, parts={**model.parts, role: replace(part, weights=shuffled(part.weights))})


class _TrialTasks(Tasks):
    """Tasks whose engines are built anew, whatever the cache holds, and compared with the true model's reference."""

    def __init__(self, plan: ExportPlan, model: Model, true_model: Model, trial: str) -> None:
        super().__init__(plan, model)
        self._true, self._trial, self._is_control = Tasks(plan, true_model), trial, model is not true_model

    def hashing(self) -> Task[WeightHashes]:
        return self._true.hashing()

    def reference(self, network: Network) -> Task[Reference]:
        self._true.weight_hashes = self.weight_hashes
        return self._true.reference(network)

    def engine(self, planned: EnginePlan, graphs: Path | None = None) -> Task[Engine]:
        task, wrong = super().engine(planned, graphs), self._is_control and planned.network.spec.purpose == "denoise"
        step = replace(task.step, id=f"{task.step.id}-control", title="Build a UNet that is wrong on purpose")
        return replace(task, key=cache_key("trial", task.key, self._trial, wrong), step=step if wrong else task.step)

    def last_steps(self, components: list[EnginePlan], number: int = 1, copied_bytes: int = 0) -> list[CostedStep]:
        steps = super().last_steps(components, number, copied_bytes)
        as_control = [replace(step, id=f"{step.id}-control", title=f"{step.title} (the control)") for step in steps]
        return as_control if self._is_control else steps
