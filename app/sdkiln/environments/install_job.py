"""The install job: downloads an environment, tests it, and only then marks it as ready."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sdkiln.build.trial import trial_build
from sdkiln.environments.external import describe_python
from sdkiln.environments.install_plan import InstallPlan
from sdkiln.environments.sets import CUDA_TORCH, VersionSet
from sdkiln.environments.store import discard_unfinished, keep_toolchain
from sdkiln.environments.toolchain import Toolchain
from sdkiln.environments.uv import downloads_folder, explain_uv, uv_commands, uv_environment
from sdkiln.jobs.history import transfer_seconds
from sdkiln.jobs.session import Session
from sdkiln.jobs.supervision.output import OutputPump
from sdkiln.jobs.supervisor import Supervisor
from sdkiln.jobs.view import Result, Step
from sdkiln.system.paths import folder_bytes, remove_tree
from sdkiln.system.processes import venv_python
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.packages import installed_packages
from sdkiln_backends.protocol.records import Json, from_json
from sdkiln_backends.protocol.steps import CudaTorch, ProveCudaTorch
from sdkiln_backends.protocol.units import bytes_text

_PROOF = Step("prove", "Prove it with a tiny build", 10, "prove")


def install_job(session: Session, work: Json) -> Result:
    plan = from_json(InstallPlan, work)
    wanted = plan.wanted
    session.note(*plan.findings)
    if plan.present:
        return Result(summary=f"{wanted.title} is already here, in the environment {plan.present.name}.")
    toolchain = Toolchain(wanted.name, wanted.kind, wanted.title, wanted.target)
    discard_unfinished()
    remove_tree(toolchain.folder)  # a broken one of the same name
    try:
        toolchain.folder.mkdir(parents=True)
        toolchain = _download(session, plan, toolchain)
        try:
            _prove(session, plan, toolchain)
        except KilnError as error:
            raise KilnError(_unproved(plan, error.finding)) from error
        keep_toolchain(replace(toolchain, size_bytes=folder_bytes(toolchain.folder)))
    finally:
        discard_unfinished()
    return Result(summary=f"{wanted.title} is ready, as the environment {toolchain.name}.")


def _download(session: Session, plan: InstallPlan, toolchain: Toolchain) -> Toolchain:
    wanted, folder = plan.wanted, toolchain.folder
    *preparing, installing = uv_commands(wanted, folder)
    seconds = transfer_seconds(wanted.download_bytes)
    steps = [(Step("python", f"Make a Python {wanted.python} environment", 3, "venv"), words) for words in preparing]
    steps.append((Step("download", f"Download {wanted.title}: {plan.size_text}", seconds, "install"), installing))
    session.plan([*(step for step, _ in steps), _PROOF])
    for step, words in steps:
        with session.step(step) as supervisor:
            run_uv(session, supervisor, words, wanted, folder)
    remove_tree(downloads_folder(folder))
    if wanted.kind == "overlay":
        return replace(toolchain, packages=installed_packages([str(toolchain.contents)]))
    found = describe_python(venv_python(toolchain.contents))
    return replace(toolchain, python_version=found.python, packages=found.packages)


def run_uv(session: Session, supervisor: Supervisor, words: list[str], wanted: VersionSet, folder: Path) -> None:
    environment = uv_environment(session.environment, folder)
    if (ending := session.run_command(supervisor, words, folder, environment, Unpacking(wanted, folder))).status:
        raise KilnError(explain_uv(wanted, ending.output, session.job.log(supervisor.step.id)))


def _prove(session: Session, plan: InstallPlan, toolchain: Toolchain) -> None:
    """Tests the new environment with real work: a convolution on the GPU for PyTorch, or else a trial build."""
    if plan.wanted.target == CUDA_TORCH:
        launch = toolchain.launch({"CUDA_VISIBLE_DEVICES": plan.host.gpu.uuid} if plan.host.gpu else {})
        session.run(_PROOF, ProveCudaTorch(), CudaTorch, launch=launch)
    else:
        trial_build(session, _PROOF, plan.proof_target, plan.host, toolchain)


def _unproved(plan: InstallPlan, cause: Finding) -> Finding:
    title = f"{plan.wanted.title} was downloaded, but failed its trial, and was removed again"
    other = "Try another release; `sdkiln env` lists them."
    fix = other if cause.category == "missing-dependency" else f"{cause.fix} {other}"
    return Finding("install-unproved", cause.category, title, f"{cause.title}. {cause.evidence}", fix)


class Unpacking:
    """Reports the growth of uv's folder as progress: uv unpacks as it downloads, and draws bars only on a terminal."""

    def __init__(self, wanted: VersionSet, folder: Path) -> None:
        self._wanted, self._folder = wanted, downloads_folder(folder)
        self._size, self._next_look = 0, 0.0

    def __call__(self, pumps: Sequence[OutputPump]) -> tuple[float, str] | None:
        if (started := time.monotonic()) < self._next_look:
            return None
        before, self._size = self._size, folder_bytes(self._folder)
        self._next_look = started + max(0.3, 20 * (time.monotonic() - started))
        if self._size == before:
            return None
        fraction, total = min(0.97, self._size / max(1, self._wanted.installed_bytes)), self._wanted.download_bytes
        return fraction, f"About {bytes_text(fraction * total)} of {bytes_text(total)}"
