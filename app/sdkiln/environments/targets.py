"""The installed backends, and the choice among them."""

import functools
import importlib.metadata
from dataclasses import dataclass, replace

from sdkiln.environments.sets import installable_targets
from sdkiln.environments.store import toolchains_for
from sdkiln.environments.toolchain import BASE, Toolchain
from sdkiln_backends.protocol.backend import Backend
from sdkiln_backends.protocol.findings import Finding, KilnError, failure
from sdkiln_backends.protocol.host import Choice, Host
from sdkiln_backends.protocol.packages import version_numbers
from sdkiln_backends.protocol.remedies import Install, Use

AUTO = "auto"


@dataclass(frozen=True)
class Selection(Choice):
    toolchain: Toolchain = BASE

    @property
    def blocked(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)


@functools.cache
def backends() -> dict[str, Backend]:
    points = importlib.metadata.entry_points(group="sdkiln.backends")
    return {point.name: point.load()() for point in points}


def backend_path(name: str) -> str:
    """The backend's class as "module:class". A worker imports it by that, since it sees no entry points."""
    kind = type(backends()[name])
    return f"{kind.__module__}:{kind.__name__}"


def family_of(target: str) -> str:
    """A target's first word. Backends that share it are one vendor's products, and --target takes it for all."""
    return target.partition(":")[0].partition("-")[0]


def target_names() -> list[str]:
    return sorted({*backends(), *map(family_of, backends())})


def example_elsewhere() -> str:
    """An example, for messages, of a target that builds for a card in another machine."""
    examples = (f"{name}:sm_89" for name, backend in backends().items() if "sm_89" in backend.architectures())
    return next(examples, "BACKEND:ARCHITECTURE")


def backend_for_use(use: Use) -> Backend | None:
    """The backend whose engines that program loads. None where any will do."""
    return next((backend for backend in backends().values() if use in backend.capabilities.uses), None)


def engine_packages() -> list[str]:
    """The packages whose versions affect some backend's engines."""
    return [name for backend in backends().values() for name in backend.capabilities.packages]


def choose_target(text: str, host: Host, only: Toolchain | None = None) -> Selection:
    """Resolves --target: `auto`, a backend with an optional architecture, or a prefix that backends share."""
    name, _, architecture = text.strip().lower().partition(":")
    name = name.replace("_", "-")
    if name in backends():
        return select(backends()[name], host, architecture or None, only)
    group = [backend for key, backend in backends().items() if name == AUTO or key.startswith(f"{name}-")]
    if architecture and name != AUTO:
        group = [backend for backend in group if backend.architectures()]
    if not group or (architecture and name == AUTO):
        title = f"This release has no target called {text!r}"
        fix = f"Choose {AUTO}, {', '.join(target_names())}, or a card elsewhere, as in {example_elsewhere()}."
        raise failure("target-unknown", "configuration", title, fix=fix)
    group.sort(key=lambda backend: backend.preference(host), reverse=True)
    suited = [backend for backend in group if backend.preference(host)] or group[:1]
    passed_over: list[Finding] = []
    for backend in suited:
        try:
            choice = select(backend, host, architecture or None, only)
        except KilnError as error:
            passed_over.append(error.finding)
            continue
        if choice.blocked and name == AUTO:
            passed_over += choice.findings
            continue
        has_device = host.gpu or host.chip or name != AUTO
        reason = choice.reason if has_device else f"{host.no_gpu_reason} {choice.reason}"
        doubts = [_passed_over(finding, backend, host) for finding in passed_over[:1]]
        problems = host.problems if name == AUTO else []
        return replace(choice, reason=reason, findings=doubts + choice.findings + problems)
    raise KilnError(passed_over[0])


def _passed_over(finding: Finding, chosen: Backend, host: Host) -> Finding:
    """Turns a better backend's refusal into a warning. It says so plainly if one download would avoid the CPU."""
    device, installable = host.gpu or host.chip, any(isinstance(each, Install) for each in finding.remedies)
    if not (device and installable and chosen.capabilities.device == "processor"):
        return replace(finding, severity="warning")
    title = f"{device.name} is not set up yet, so this export is for the CPU"
    return replace(finding, title=title, evidence=f"{finding.title}. {finding.evidence}".strip(), severity="warning")


def device_backend(host: Host) -> Backend | None:
    """The backend that best suits this machine's GPU or chip, installed or not. None if it has no usable one."""
    best = max(backends().values(), key=lambda backend: backend.preference(host))
    return best if best.preference(host) and best.capabilities.device in ("gpu", "chip") else None


def target_from_afar(host: Host) -> str | None:
    """The target with which another machine builds for this one's device. None if only this machine can."""
    if not (backend := device_backend(host)) or backend.capabilities.builds_on_device:
        return None
    if backend.capabilities.device == "chip" and host.chip:
        return f"{backend.name}:{host.chip.generation}"
    return f"{backend.name}:{host.gpu.architecture}" if host.gpu else None


def select(backend: Backend, host: Host, architecture: str | None, only: Toolchain | None = None) -> Selection:
    """Chooses the backend's target in the first environment that suits the driver, or else where nothing blocks it."""
    doubtful: list[Selection] = []
    refusals: list[Finding] = []
    for toolchain in [only] if only else toolchains_for(backend.name):
        seen = toolchain.seen_from(host)
        try:
            choice = backend.choose(seen, architecture)
            if toolchain.kind == "external":
                _require_packages(backend, seen)
        except KilnError as error:
            refusals.append(_with_advice(error.finding, backend, toolchain))
            continue
        where = "" if toolchain.kind == "base" else f" It uses {toolchain.title}."
        selection = Selection(choice.target, choice.reason + where, choice.findings, toolchain)
        if not (selection.blocked or any(finding.category == "driver" for finding in selection.findings)):
            return selection
        doubtful.append(selection)
    if not doubtful:
        raise KilnError(refusals[0])
    return min(doubtful, key=lambda selection: selection.blocked)


def _require_packages(backend: Backend, host: Host) -> None:
    lacking = [
        f"{name} {oldest} or later (it has {host.packages.get(name, 'none')})"
        for name, oldest in backend.capabilities.needs.items()
        if version_numbers(host.packages.get(name, "")) < version_numbers(oldest)
    ]
    if lacking:
        title, evidence = f"{backend.title} lacks packages that it builds with", f"It needs {', '.join(lacking)}."
        raise failure("packages-missing", "missing-dependency", title, evidence)


def _with_advice(finding: Finding, backend: Backend, toolchain: Toolchain) -> Finding:
    if finding.category not in ("missing-dependency", "version-mismatch"):
        return finding
    if toolchain.kind != "external":
        return finding.offering(Install(backend.name)) if backend.name in installable_targets() else finding
    evidence = f"{finding.evidence} That is in {toolchain.title}, which SD Kiln never changes.".strip()
    fix = "Mend that environment yourself, or leave out --python and let `sdkiln env install` make one."
    return replace(finding, evidence=evidence, fix=fix, remedies=[])
