"""Whether an export can run on this machine, and what a worker needs to run it."""

import os
import secrets
from dataclasses import dataclass, replace
from pathlib import Path

from sdkiln.environments.store import toolchains_for
from sdkiln.environments.targets import backend_path, backends
from sdkiln.environments.toolchain import Toolchain
from sdkiln.exports.placement import find_export
from sdkiln.machine.detect import detect_host
from sdkiln.models.sizes import parse_size
from sdkiln.system.launch import Launch
from sdkiln.system.processes import command_line
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.findings import Finding, KilnError, failure
from sdkiln_backends.protocol.host import Host, Target
from sdkiln_backends.protocol.manifest import Manifest, read_manifest
from sdkiln_backends.protocol.samplers import DEFAULT_STEPS, sampler_named
from sdkiln_backends.protocol.shapes import MOST_PICTURES
from sdkiln_backends.protocol.steps import PictureSettings

MOST_STEPS, MOST_GUIDANCE, LONGEST_PROMPT = 500, 100, 20_000


class CannotRunError(KilnError):
    """The export is sound, but not for this machine."""

    @property
    def stale(self) -> bool:
        return _is_stale(self.finding)

    def as_check(self, folder: Path) -> Check:
        command = command_line("sdkiln", "check", folder.name)
        elsewhere = f"Copy the export to a machine that can run it, and there run: {command}"
        finding = replace(self.finding, fix=f"{self.finding.fix}\n{elsewhere}".strip(), severity="warning")
        return Check("not-run", f"{finding.title}. {finding.evidence}".strip(), [finding])


@dataclass(frozen=True)
class Runnable:
    folder: Path
    backends: dict[str, str]
    launch: Launch


@dataclass(frozen=True)
class PictureOptions:
    """As the user gave them."""

    prompt: str
    negative_prompt: str | None = None
    seed: int | None = None
    steps: int | None = None
    guidance: float | None = None
    size: str | None = None
    sampler: str | None = None
    batch: int = 1


def runnable_export(typed: str | os.PathLike[str], host: Host | None = None, only: Toolchain | None = None) -> Runnable:
    """On the first card and in the first environment that can run it."""
    folder, host = find_export(typed), host or detect_host()
    target = read_manifest(folder).components[0].target
    found = _place_to_run(target, host, only)
    if isinstance(found, Finding):
        raise CannotRunError(_with_advice(found, folder))
    return Runnable(folder, {target.backend: backend_path(target.backend)}, found)


def staleness(folder: Path, manifest: Manifest, host: Host) -> Finding | None:
    """Why this machine can no longer run it. One that was built for a card that is elsewhere is not stale."""
    found = _place_to_run(manifest.components[0].target, host, None)
    return _with_advice(found, folder) if isinstance(found, Finding) and _is_stale(found) else None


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
            lacks_backend = not set(backend.needs) <= set(seen.packages)
            obstacles.append(((lacks_backend, _is_stale(obstacle), obstacle.category == "engine-mismatch"), obstacle))
    # The attempt that got furthest tells what is really in the way.
    return min(obstacles, key=lambda ranked: ranked[0])[1]


def _lacks_sampling_libraries(toolchain: Toolchain, host: Host) -> Finding | None:
    lacking = [name for name in ("torch", "diffusers", "transformers", "pillow") if name not in host.packages]
    if toolchain.kind != "external" or not lacking:
        return None
    title, fix = f"{toolchain.title} lacks {', '.join(lacking)}", "Run `sdkiln env recreate` on the export."
    return Finding("packages-missing", "missing-dependency", title, "Drawing a picture needs them.", fix)


def _is_stale(obstacle: Finding) -> bool:
    return obstacle.category in ("version-mismatch", "engine-mismatch")


def _with_advice(obstacle: Finding, folder: Path) -> Finding:
    if not _is_stale(obstacle):
        return obstacle
    fix = f"{obstacle.fix} To make it again for this machine: {command_line('sdkiln', 'rebuild', str(folder))}"
    if obstacle.category == "version-mismatch":
        fix += f"\nOr bring back what built it: {command_line('sdkiln', 'env', 'recreate', str(folder))}"
    title = f"The export is stale: {obstacle.title[0].lower()}{obstacle.title[1:]}"
    return replace(obstacle, title=title, fix=fix.strip())


def picture_settings(options: PictureOptions, manifest: Manifest) -> PictureSettings:
    size = parse_size(options.size) if options.size else manifest.sizes[0]
    manifest.component("unet", size)
    guidance = manifest.model.guidance if options.guidance is None else options.guidance
    steps = (manifest.model.steps or DEFAULT_STEPS) if options.steps is None else options.steps
    # -1 asks for a random seed in most front ends.
    seed = secrets.randbits(32) if options.seed in (None, -1) else options.seed
    assert seed is not None
    prompts = [options.prompt, options.negative_prompt or ""]
    for name, value, lowest, highest in (
        ("The number of steps", steps, 1, MOST_STEPS),
        ("The guidance", guidance, 0, MOST_GUIDANCE),
        ("The number of pictures", options.batch, 1, MOST_PICTURES),
        ("The seed", seed, 0, 2**64 - 1),
        ("A prompt's length", max(map(len, prompts)), 0, LONGEST_PROMPT),
    ):
        if not lowest <= value <= highest:
            fix = f"Give a value from {lowest} to {highest}."
            raise failure("argument-invalid", "configuration", f"{name} cannot be {value}", fix=fix)
    # A terminal in another encoding hands over bytes that are not text.
    prompt, negative = (text.encode(errors="replace").decode() for text in prompts)
    sampler = sampler_named(options.sampler) if options.sampler else None
    given_negative = None if options.negative_prompt is None else negative
    return PictureSettings(prompt, given_negative, seed, steps, guidance, size, sampler, options.batch)
