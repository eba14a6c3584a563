"""The user's options for a picture, and the settings that they resolve to for one export."""

import secrets
from dataclasses import dataclass, replace
from pathlib import Path

from sdkiln.exports.weights import OWN_WEIGHTS, WeightChoice, choose_model
from sdkiln.models.sizes import parse_size
from sdkiln.system.paths import typed_path
from sdkiln_backends.protocol.drawing import PictureSettings
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.manifest import Manifest
from sdkiln_backends.protocol.samplers import DEFAULT_STEPS, DEFAULT_STRENGTH, sampler_named
from sdkiln_backends.protocol.shapes import MOST_PICTURES, Size

MOST_STEPS, MOST_GUIDANCE, LONGEST_PROMPT = 500, 100, 20_000


@dataclass(frozen=True)
class PictureOptions:
    """A picture's options as the user gave them. None leaves a choice to the export."""

    prompt: str
    negative_prompt: str | None = None
    seed: int | None = None
    steps: int | None = None
    guidance: float | None = None
    size: str | None = None
    sampler: str | None = None
    batch: int = 1
    image: str | None = None  # the path of a picture to start from
    strength: float | None = None
    weights: WeightChoice = OWN_WEIGHTS


def settings_for(options: PictureOptions, folder: Path, manifest: Manifest) -> PictureSettings:
    """Like `picture_settings`, with the defaults of the checkpoint and LoRAs that the options choose."""
    chosen = choose_model(folder, manifest, options.weights)
    return picture_settings(options, replace(manifest, model=chosen.model.facts) if chosen else manifest)


def picture_settings(options: PictureOptions, manifest: Manifest) -> PictureSettings:
    """Validates the options and fills in the defaults. Raises KilnError for what the export cannot draw."""
    image, strength = typed_path(options.image) if options.image else None, options.strength
    size = parse_size(options.size) if options.size else manifest.sizes[0]
    if image:
        from sdkiln_backends.pictures import read_picture, size_to_draw  # Pillow is slow to import

        manifest.component("encode-picture", size)
        own_size = Size(*read_picture(image).size)
        size = size if options.size else size_to_draw(own_size, manifest)
        strength = DEFAULT_STRENGTH if strength is None else strength
    elif strength is not None:
        raise failure("argument-invalid", "configuration", "A strength needs a picture", fix="Give one with --image.")
    manifest.component("denoise", size)
    guidance = manifest.model.guidance if options.guidance is None else options.guidance
    steps = (manifest.model.steps or DEFAULT_STEPS) if options.steps is None else options.steps
    # -1 asks for a random seed in most front ends.
    seed = secrets.randbits(32) if options.seed is None or options.seed == -1 else options.seed
    prompts = [options.prompt, options.negative_prompt or ""]
    for name, value, lowest, highest in (
        ("The number of steps", steps, 1, MOST_STEPS),
        ("The guidance", guidance, 0, MOST_GUIDANCE),
        ("The strength", strength or 0, 0, 1),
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
    return PictureSettings(prompt, given_negative, seed, steps, guidance, size, sampler, options.batch, image, strength)
