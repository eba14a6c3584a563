"""Surveys this machine's devices and volumes, and what each target can do on it."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from sdkiln.build.cache import cache_folder
from sdkiln.environments.sets import version_sets
from sdkiln.environments.targets import AUTO, Selection, backends, choose_target, select
from sdkiln.machine.cards import generation_name
from sdkiln.machine.volumes import Volume, volume_of
from sdkiln.system.paths import home
from sdkiln_backends.protocol.backend import Backend
from sdkiln_backends.protocol.findings import Finding, KilnError, most_important_first
from sdkiln_backends.protocol.host import Computer, DeviceKind, GpuUser, Host
from sdkiln_backends.protocol.remedies import Install

Status = Literal["builds-and-runs", "builds-only", "runs-only", "needs-setup", "impossible"]
STATUS_TITLES: dict[Status, str] = {
    "builds-and-runs": "Builds and runs here",
    "builds-only": "Builds only",
    "runs-only": "Runs only",
    "needs-setup": "Needs set-up",
    "impossible": "Impossible",
}


@dataclass(frozen=True)
class Device:
    """A GPU or a Neuron chip. A field is None when it is not known or does not apply."""

    kind: Literal["nvidia", "neuron"]
    name: str
    usable: bool = False
    chosen: bool = False
    number: str | None = None  # for --device
    uuid: str | None = None
    architecture: str | None = None
    generation: str | None = None
    memory_total_bytes: int | None = None
    memory_used_bytes: int | None = None
    memory_free_bytes: int | None = None
    driver: str | None = None
    cuda: str | None = None
    mig: bool = False
    cores: int | None = None
    instance_type: str | None = None
    users: list[GpuUser] = field(default_factory=list)


@dataclass(frozen=True)
class TargetReport:
    target: str
    title: str
    status: Status
    reason: str
    fix: str = ""
    best: bool = False  # what `auto` chooses
    architectures: dict[str, str] = field(default_factory=dict)  # it builds for these without the card
    download_bytes: int | None = None  # set where `env install` is the fix
    device: DeviceKind | None = None


@dataclass(frozen=True)
class Survey:
    system: str
    computer: Computer
    devices: list[Device]
    volumes: list[Volume]
    targets: list[TargetReport]
    findings: list[Finding]
    no_gpu_reason: str | None


def survey(host: Host, out: Path | None = None) -> Survey:
    folders = {"output": out or home() / "exports", "cache": cache_folder(), "temporary": Path(tempfile.gettempdir())}
    best = _best(host)
    reports = [_report(backend, host, backend.name == best) for backend in backends().values()]
    return Survey(
        system=host.system,
        computer=host.computer,
        devices=_devices(host),
        volumes=[volume_of(purpose, folder) for purpose, folder in folders.items()],
        targets=sorted((report for report, _ in reports), key=lambda each: -backends()[each.target].preference(host)),
        findings=most_important_first([*host.problems, *(finding for _, remarks in reports for finding in remarks)]),
        no_gpu_reason=None if host.gpus else host.no_gpu_reason,
    )


def _best(host: Host) -> str | None:
    try:
        return choose_target(AUTO, host).target.backend
    except KilnError:
        return None


def _report(backend: Backend, host: Host, best: bool) -> tuple[TargetReport, list[Finding]]:
    def report(status: Status, reason: str, cause: Finding | None = None) -> TargetReport:
        installable = cause and Install(backend.name) in cause.remedies
        pinned = version_sets(backend.name, host.wheel_cuda) if installable else []
        download, device = pinned[0].download_bytes if pinned else None, backend.capabilities.device
        fix = cause.advice() if cause else ""
        return TargetReport(backend.name, backend.title, status, reason.strip(), fix, best, elsewhere, download, device)

    elsewhere = backend.architectures()
    # Where the hardware is not its own, what counts is whether it can build for another machine's.
    architecture = None if backend.preference(host) else next(iter(elsewhere), None)
    try:
        choice = select(backend, host, architecture)
    except KilnError as error:
        cause = error.finding
        mendable = cause.category in ("missing-dependency", "version-mismatch", "driver")
        reason = f"{cause.title}. {cause.evidence}".strip()
        if mendable and not backend.preference(host) and cause.category != "driver":
            reason += " Once set up, it builds here for another machine, and cannot run here."
        outcome = report("needs-setup" if mendable else "impossible", reason, cause)
        return outcome, _as_advice(backend.remarks(host))
    remarks = backend.remarks(choice.toolchain.seen_from(host))
    if architecture:
        here = f"NVIDIA does not list {host.gpu.name} for it." if host.gpu else host.no_gpu_reason
        fix = f"Name the card that it is for, as in --target {backend.name}:sm_89"
        for_others = report("builds-only", f"{here} It builds here for a card in another machine.")
        return replace(for_others, fix=fix), _as_advice(remarks)
    return report(*_verdict(backend, choice, host, remarks)), _as_advice(remarks)


def _verdict(
    backend: Backend, choice: Selection, host: Host, remarks: list[Finding]
) -> tuple[Status, str, Finding | None]:
    if obstacle := backend.cannot_run(choice.target, choice.toolchain.seen_from(host)):
        status: Status = "needs-setup" if choice.blocked else "builds-only"
        return status, f"{obstacle.title}. {obstacle.evidence}", obstacle
    if small := next((remark for remark in remarks if remark.category == "host-memory"), None):
        return "runs-only", f"{small.title}. {small.evidence}", small
    return "builds-and-runs", choice.reason, None


def _as_advice(remarks: list[Finding]) -> list[Finding]:
    """Turns errors into warnings: a survey builds nothing, so nothing has failed."""
    return [replace(remark, severity="warning") if remark.severity == "error" else remark for remark in remarks]


def _devices(host: Host) -> list[Device]:
    def memory(total: int | None, free: int | None) -> dict[str, Any]:
        used = None if total is None or free is None else total - free
        return {"memory_total_bytes": total, "memory_used_bytes": used, "memory_free_bytes": free}

    def serves(device: str) -> bool:
        """Whether any backend but the CPU's can use this device."""
        return any(each.preference(replace(host, device=device)) > 1 for each in backends().values())

    gpus = [
        Device(
            "nvidia",
            gpu.name,
            usable=serves(gpu.uuid),
            chosen=gpu == host.gpu,
            number=gpu.number,
            uuid=gpu.uuid,
            architecture=gpu.architecture,
            generation=generation_name(gpu.architecture),
            driver=host.driver,
            cuda=host.cuda,
            mig=gpu.mig,
            users=gpu.users,
            **memory(gpu.memory_total, gpu.memory_free),
        )
        for gpu in sorted(host.gpus, key=lambda gpu: [int(part) for part in gpu.number.split(":")])
    ]
    chips = [
        Device(
            "neuron",
            chip.name,
            usable=serves(str(chip.number)),
            chosen=chip == host.chip,
            number=str(chip.number),
            architecture=chip.generation,
            generation=chip.generation,
            driver=host.neuron_driver,
            cores=chip.cores,
            instance_type=host.computer.instance_type,
            **memory(chip.memory_total, chip.memory_free),
        )
        for chip in host.chips
    ]
    return [*gpus, *(Device("nvidia", name) for name in host.unreachable), *chips]
