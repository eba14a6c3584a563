"""Whether an export can run on this machine, and what a worker needs to run it."""

import os
import secrets
from dataclasses import dataclass, replace
from pathlib import Path

from sdkiln.exports.placement import find_export
from sdkiln.hardware.detect import detect_host
from sdkiln.planning.sizes import parse_size
from sdkiln.planning.targets import backend_path, backends
from sdkiln.system.launch import Launch
from sdkiln.system.processes import command_line
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.findings import Finding, KilnError, failure
from sdkiln_backends.protocol.host import Host
from sdkiln_backends.protocol.manifest import Manifest, read_manifest
from sdkiln_backends.protocol.samplers import DEFAULT_STEPS, sampler_named
from sdkiln_backends.protocol.steps import PictureSettings

MOST_STEPS, MOST_GUIDANCE, LONGEST_PROMPT = 500, 100, 20_000


class CannotRunError(KilnError):
    """The export is sound, but not for this machine."""

    def as_check(self, folder: Path) -> Check:
        command = command_line("sdkiln", "check", folder.name)
        elsewhere = f"Copy the export to a machine that can run it, and there run: {command}"
        finding = replace(self.finding, fix=f"{self.finding.fix} {elsewhere}".strip(), severity="warning")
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
    steps: int = DEFAULT_STEPS
    guidance: float | None = None
    size: str | None = None
    sampler: str | None = None


def runnable_export(typed: str | os.PathLike[str], host: Host | None = None) -> Runnable:
    folder, host = find_export(typed), host or detect_host()
    paths: dict[str, str] = {}
    environment: dict[str, str] = {}
    for target in dict.fromkeys(component.target for component in read_manifest(folder).components):
        if target.backend not in backends():
            title = f"The export needs the backend {target.backend}, which is not installed"
            raise CannotRunError(Finding("backend-missing", "missing-dependency", title, fix="Update SD Kiln."))
        if obstacle := backends()[target.backend].cannot_run(target, host):
            raise CannotRunError(obstacle)
        paths[target.backend] = backend_path(target.backend)
        environment |= backends()[target.backend].worker_environment(host)
    return Runnable(folder, paths, Launch(variables=environment))


def picture_settings(options: PictureOptions, manifest: Manifest) -> PictureSettings:
    size = parse_size(options.size) if options.size else manifest.sizes[0]
    manifest.component("unet", size)
    guidance = manifest.model.guidance if options.guidance is None else options.guidance
    # -1 asks for a random seed in most front ends.
    seed = secrets.randbits(32) if options.seed in (None, -1) else options.seed
    assert seed is not None
    prompts = [options.prompt, options.negative_prompt or ""]
    for name, value, lowest, highest in (
        ("The number of steps", options.steps, 1, MOST_STEPS),
        ("The guidance", guidance, 0, MOST_GUIDANCE),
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
    return PictureSettings(prompt, given_negative, seed, options.steps, guidance, size, sampler)
