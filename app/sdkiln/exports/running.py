"""Whether an export can run on this machine, and what a worker needs to run it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from sdkiln.environments.store import toolchains_for
from sdkiln.environments.targets import backend_path, backends
from sdkiln.environments.toolchain import Toolchain
from sdkiln.exports.placement import find_export
from sdkiln.machine.detect import detect_host
from sdkiln.system.launch import Launch
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.host import Host, Target
from sdkiln_backends.protocol.manifest import Manifest, read_manifest
from sdkiln_backends.protocol.remedies import Rebuild, RecreateEnvironment, command_line


class CannotRunError(KilnError):
    """The export is sound, but not for this machine."""

    @property
    def stale(self) -> bool:
        return _is_stale(self.finding)

    def as_check(self, folder: Path) -> Check:
        command = command_line("sdkiln", "check", folder.name)
        elsewhere = f"Copy the export to a machine that can run it, and there run: {command}"
        elsewhere += f"\nOr let SD Kiln send it: {command_line('sdkiln', 'check', str(folder), '--on', 'HOST')}"
        finding = replace(self.finding, fix=f"{self.finding.fix}\n{elsewhere}".strip(), severity="warning")
        return Check("not-run", f"{finding.title}. {finding.evidence}".strip(), [finding])


@dataclass(frozen=True)
class Runnable:
    folder: Path
    backends: dict[str, str]
    launch: Launch

    @property
    def backend(self) -> str:
        """The backend's class, as "module:class"."""
        return next(iter(self.backends.values()))


def runnable_export(typed: str | os.PathLike[str], host: Host | None = None, only: Toolchain | None = None) -> Runnable:
    """Finds the first card and environment that can run the export. Raises CannotRunError if none can."""
    folder, host = find_export(typed), host or detect_host()
    target = read_manifest(folder).target
    found = _place_to_run(target, host, only)
    if isinstance(found, Finding):
        raise CannotRunError(_with_remedies(found))
    return Runnable(folder, {target.backend: backend_path(target.backend)}, found)


def staleness(manifest: Manifest, host: Host) -> Finding | None:
    """Why this machine can no longer run the export, or None. One built for a card elsewhere is not stale."""
    found = _place_to_run(manifest.target, host, None)
    return _with_remedies(found) if isinstance(found, Finding) and _is_stale(found) else None


def _place_to_run(target: Target, host: Host, only: Toolchain | None) -> Launch | Finding:
    if not (backend := backends().get(target.backend)):
        title = f"The export needs the backend {target.backend}, which is not installed"
        return Finding("backend-missing", "missing-dependency", title, fix="Update SD Kiln.")
    hosts = [host, *(replace(host, device=gpu.uuid) for gpu in host.gpus[1:] if not host.device)]
    obstacles = []
    for toolchain in [only] if only else toolchains_for(backend.name):
        for seen in map(toolchain.seen_from, hosts):
            obstacle = backend.cannot_run(target, seen) or _lacks_sampling_libraries(toolchain, seen)
            if obstacle is None:
                return toolchain.launch(backend.worker_environment(seen))
            lacks_backend = not set(backend.capabilities.needs) <= set(seen.packages)
            obstacles.append(((lacks_backend, _is_stale(obstacle), obstacle.category == "engine-mismatch"), obstacle))
    # The attempt that got furthest tells what is really in the way.
    return min(obstacles, key=lambda ranked: ranked[0])[1]


def _lacks_sampling_libraries(toolchain: Toolchain, host: Host) -> Finding | None:
    lacking = [name for name in ("torch", "diffusers", "transformers", "pillow") if name not in host.packages]
    if toolchain.kind != "external" or not lacking:
        return None
    title, evidence = f"{toolchain.title} lacks {', '.join(lacking)}", "Drawing a picture needs them."
    return Finding("packages-missing", "missing-dependency", title, evidence).offering(RecreateEnvironment())


def _is_stale(obstacle: Finding) -> bool:
    return obstacle.category in ("version-mismatch", "engine-mismatch")


def _with_remedies(obstacle: Finding) -> Finding:
    if not _is_stale(obstacle):
        return obstacle
    stale = replace(obstacle, title=f"The export is stale: {obstacle.title[0].lower()}{obstacle.title[1:]}")
    stale = stale.offering(Rebuild("Make it again for this machine"))
    return stale.offering(RecreateEnvironment()) if obstacle.category == "version-mismatch" else stale
