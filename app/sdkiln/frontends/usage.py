"""An export in plain words: what its check found, and how to use it."""

from dataclasses import dataclass
from pathlib import Path

from sdkiln.build.uses import USE_BACKENDS
from sdkiln.environments.targets import backends
from sdkiln.frontends.comfyui import NO_WEBUI
from sdkiln.system.processes import command_line
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.manifest import Manifest
from sdkiln_backends.protocol.model import GUIDANCE_BATCH

_CLOSE = 0.001  # a relative error that no eye could see


@dataclass(frozen=True)
class PartVerdict:
    title: str
    sentence: str
    tone: str  # good, warning, error or muted


@dataclass(frozen=True)
class Usage:
    title: str
    note: str
    code: str


def part_verdicts(manifest: Manifest, check: Check) -> list[PartVerdict]:
    """The check's own findings decide the tone, so the two can never disagree."""
    errors = {comparison.component: comparison.error for comparison in check.comparisons}
    verdicts = []
    for part in manifest.components:
        error = errors.get(part.name)
        codes = {finding.code for finding in check.findings if finding.title.startswith(f"The {part.title} ")}
        if part.name in check.not_finite:
            sentence, tone = "Overflows, which would make a black picture.", "error"
        elif error is None:
            sentence, tone = (
                ("Did not run.", "error") if part.name in errors else ("Not compared with PyTorch.", "muted")
            )
        elif "engine-wrong" in codes:
            sentence, tone = f"Differs from PyTorch by {error:.0%}, which is far too much.", "error"
        elif "engine-drifts" in codes:
            sentence, tone = f"Differs from PyTorch by {error:.1%}, which is more than usual.", "warning"
        else:
            meaning = "the same in effect" if error < _CLOSE else f"usual for {part.precision}"
            sentence, tone = f"Within {max(error, 0.0001):.2%} of PyTorch: {meaning}.", "good"
        sentence = " ".join([sentence, *part.notes])
        verdicts.append(PartVerdict(f"{part.title[0].upper()}{part.title[1:]}, {part.precision}", sentence, tone))
    return verdicts


def how_to_use(export: Path, manifest: Manifest) -> list[Usage]:
    prompt, size, folder = manifest.model.check_prompt, manifest.sizes[0], str(export)
    drawing = command_line(
        "sdkiln", "generate", folder, "--prompt", prompt, "--size", str(size), "--out", "picture.png"
    )
    program = (
        f"import sdkiln\n\nwith sdkiln.load({folder!r}) as pipeline:\n"
        f"    result = pipeline({prompt!r}, width={size.width}, height={size.height}, num_inference_steps=25)\n"
        '    result.images[0].save("picture.png")'
    )
    targets = dict.fromkeys(part.target for part in manifest.components)
    titles = {name: backend.title for name, backend in backends().items()}
    needs = " and ".join(
        " ".join(
            filter(
                None, (titles.get(target.backend, target.backend), target.version, target.gpu and f"on a {target.gpu}")
            )
        )
        + (f" for {target.architecture}" if target.architecture and not target.gpu else "")
        for target in targets
    )
    return [
        Usage("From a terminal", _serves(manifest), drawing),
        Usage("From Python", "It takes the same arguments as a diffusers pipeline.", program),
        *_in_comfyui(folder, manifest),
        *_with_optimum(folder, manifest),
        Usage(
            "On another machine",
            f"Copy the whole folder; the model is not needed. It was built for {needs}. Prove it there with:",
            command_line("sdkiln", "check", export.name),
        ),
    ]


def _serves(manifest: Manifest) -> str:
    most = max((part.profile for part in manifest.unets), key=lambda profile: profile.max.batch)
    pictures = most.max.batch // GUIDANCE_BATCH
    at_once = f", up to {pictures} at once" * (pictures > 1)
    return f"It draws at {manifest.sizes_text}{at_once}, from prompts of up to {most.prompt_room} tokens."


def suits_comfyui(manifest: Manifest) -> bool:
    return manifest.unets[0].target.backend in USE_BACKENDS.values() and not manifest.model.practice


def _in_comfyui(folder: str, manifest: Manifest) -> list[Usage]:
    note = f"This puts the UNet engine there, with a workflow. {NO_WEBUI}"
    return [Usage("In ComfyUI", note, command_line("sdkiln", "send", folder))] * suits_comfyui(manifest)


def _with_optimum(folder: str, manifest: Manifest) -> list[Usage]:
    if any(part.target.backend != "neuron" or part.on_cpu for part in manifest.components):
        return []
    kind = "NeuronStableDiffusionXLPipeline" if manifest.model.family == "sdxl" else "NeuronStableDiffusionPipeline"
    code = f"from optimum.neuron import {kind}\n\npipeline = {kind}.from_pretrained({folder!r})"
    return [Usage("With optimum-neuron", "In the release that built it.", code)]
