"""Which engines an export has, and the sizes, batches and prompt lengths that each serves."""

import re
import unicodedata
from dataclasses import replace

from sdkiln.build.recipe import ExportOptions, Recipe
from sdkiln.models.model import Model
from sdkiln.models.sizes import SizeRange, parse_sizes_and_range, usual_sizes
from sdkiln_backends.protocol.backend import Backend
from sdkiln_backends.protocol.findings import KilnError, failure
from sdkiln_backends.protocol.manifest import ModelFacts
from sdkiln_backends.protocol.model import GUIDANCE_BATCH, Network, Size
from sdkiln_backends.protocol.shapes import CHUNK_ROOM, MOST_PICTURES, MOST_PROMPT_TOKENS, PROMPT_TOKENS, Profile, Shape

DEFAULT_TOKENS = 3 * CHUNK_ROOM
_BATCHES = re.compile(r"(\d{1,9})(?:\s*(?:[-\u2010-\u2015\u2212~:]|\.\.\.?|to)\s*(\d{1,9}))?")


def parse_batches(texts: list[str]) -> list[int]:
    """Each text holds numbers, or ranges such as 1-4. Repeats are dropped."""
    batches: list[int] = []
    for text in texts:
        plain = unicodedata.normalize("NFKC", text).lower()
        ends = [sorted((int(first), int(last or first))) for first, last in _BATCHES.findall(plain)]
        if (
            not ends
            or _BATCHES.sub("", plain).strip(" \t,;\"'")
            or not all(1 <= a <= b <= MOST_PICTURES for a, b in ends)
        ):
            fix = f"Give the number of pictures at once, from 1 to {MOST_PICTURES}, as in 4, 1,4 or 1-4."
            raise failure("batch-unusable", "configuration", f"{text!r:.80} is not a batch size", fix=fix)
        batches += [number for first, last in ends for number in range(first, last + 1)]
    return list(dict.fromkeys(batches))


def whole_chunks(tokens: int) -> int:
    """Rounded up to a multiple of 75. Some count each chunk's start and end tokens, and write 77, 154 or 231."""
    chunks = tokens // PROMPT_TOKENS if tokens % PROMPT_TOKENS == 0 else -(-tokens // CHUNK_ROOM)
    if not 0 < chunks * CHUNK_ROOM <= MOST_PROMPT_TOKENS:
        fix = f"Give --tokens a length from {CHUNK_ROOM} to {MOST_PROMPT_TOKENS}."
        raise failure("tokens-unusable", "configuration", f"The longest prompt cannot be {tokens} tokens", fix=fix)
    return chunks * CHUNK_ROOM


def require_readable(options: ExportOptions) -> None:
    """Refuses a mistyped value before a model is opened or another machine is asked."""
    parse_sizes_and_range(options.sizes)
    parse_batches(options.batches)
    if options.tokens is not None:
        whole_chunks(options.tokens)


def with_coverage(recipe: Recipe, options: ExportOptions, facts: ModelFacts, backend: Backend) -> Recipe:
    (sizes, size_range), batches = parse_sizes_and_range(options.sizes), parse_batches(options.batches) or [1]
    usual_tokens = DEFAULT_TOKENS if backend.takes_graph else CHUNK_ROOM
    tokens = usual_tokens if options.tokens is None else whole_chunks(options.tokens)
    static = options.static or not backend.takes_graph
    if size_range and static:
        reason = (
            "--static gives each size an engine of its own" if options.static else f"{backend.title} has fixed sizes"
        )
        raise _cannot_vary(f"serve the range {size_range}", reason, "List the sizes that you need, with commas.")
    if not backend.takes_graph and (batches, tokens) != ([1], CHUNK_ROOM):
        reason = f"On {backend.title} they draw one picture at a time, from up to {CHUNK_ROOM} tokens"
        raise _cannot_vary("take batches or long prompts", reason, "Leave out --batch and --tokens.")
    usual = [size for size in usual_sizes(facts.family, facts.practice) if not size_range or size_range.holds(size)]
    sizes = sizes or usual[:1] or ([size_range.min] if size_range else [])
    return replace(
        recipe, sizes=sizes, size_range=size_range, static=static, batches=batches, tokens=tokens, use=options.use
    )


def networks_of(model: Model, recipe: Recipe) -> list[Network]:
    """In the order that txt2img uses them."""
    networks = []
    for network in model.networks(recipe.sizes[:1]):
        if not network.size:
            networks.append(network)
            continue
        is_unet = network.role == "unet"
        batch_groups = [[batch] for batch in recipe.batches] if recipe.static and is_unet else [recipe.batches]
        for sizes in [[size] for size in recipe.sizes] if recipe.static else [recipe.sizes]:
            for batches in batch_groups:
                rows = _unet_rows(batches, recipe, model.facts) if is_unet else (1, 1, 1)
                networks.append(replace(network, profile=_profile(sizes, rows, recipe, is_unet), sizes=sizes))
    return networks


def _unet_rows(batches: list[int], recipe: Recipe, facts: ModelFacts) -> tuple[int, int, int]:
    """A picture is two rows with guidance and one without. ComfyUI also sends single rows when memory is short."""
    most = GUIDANCE_BATCH * max(batches)
    if recipe.static and recipe.use == "sdkiln":
        return most, most, most
    guided = facts.guidance > 1 and not facts.guidance_built_in
    return 1, batches[0] * (GUIDANCE_BATCH if guided else 1), most


def _profile(sizes: list[Size], rows: tuple[int, int, int], recipe: Recipe, has_prompt: bool) -> Profile:
    span = SizeRange.around([*sizes, *((recipe.size_range.min, recipe.size_range.max) if recipe.size_range else ())])
    tokens = (PROMPT_TOKENS, PROMPT_TOKENS, recipe.tokens // CHUNK_ROOM * PROMPT_TOKENS)
    corners = zip(rows, (span.min, sizes[0], span.max), tokens, strict=True)
    return Profile(*(Shape(batch, size.height, size.width, n if has_prompt else None) for batch, size, n in corners))


def _cannot_vary(what: str, reason: str, fix: str) -> KilnError:
    return failure("range-unsupported", "configuration", f"These engines cannot {what}", f"{reason}.", fix)
