"""Reads the settings that PEFT saves with a LoRA, which decide each layer's scale."""

import functools
import math
from collections import defaultdict
from typing import Any

import re2

from sdkiln.models.header import Header
from sdkiln.models.model import DOWNLOAD_AGAIN, UnusableModelError, over_limit
from sdkiln_backends.protocol.bounded_json import OverLimitError, parse_bounded
from sdkiln_backends.protocol.records import Json, RecordError
from sdkiln_backends.protocol.units import MIB

MOST_PATTERNS, LONGEST_PATTERN = 2000, 500
_DEFAULTS = {"lora_alpha": 8, "alpha_pattern": {}, "use_rslora": False}  # those of PEFT's LoraConfig
# These start by changing the checkpoint's own weights, and the file does not hold that change.
_CHANGING_INITS = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")
# With any of these, a layer is no longer the checkpoint's plus a product of two matrices.
_VARIANTS = ("alora_invocation_tokens", "arrow_config", "kasa_config", "layer_replication", "use_bdlora", "use_qalora")


def peft_settings(name: str, header: Header, config: bytes | None) -> dict[str, Json]:
    """The settings by part from the header, or under "" from a config beside it. Raises UnusableModelError."""
    try:
        stored = _stored_settings(header, config)
        settings = {owner: _scale_settings(each) for owner, each in stored.items()}
    except OverLimitError as error:
        raise over_limit(name, error) from error
    except (ValueError, OverflowError, TypeError, AttributeError) as error:
        title, evidence = f"The LoRA {name} is damaged", f"Its PEFT settings cannot be read: {error}."
        raise UnusableModelError("lora", "lora-damaged", title, evidence, DOWNLOAD_AGAIN) from error
    for owner, each in stored.items():
        _require_plain(name, each)
        try:
            _automaton(tuple(settings[owner]["alpha_pattern"]))
        except (re2.error, UnicodeError) as error:
            fix = "Write that pattern without lookarounds or backreferences, or as the layers' full names."
            raise _unsupported(name, f"Its alpha_pattern cannot be matched: {error}.", fix) from error
    return settings


def peft_scale(settings: Json, module_path: str, rank: int) -> float:
    """A layer's scale. Its alpha is that of the first regular expression in `alpha_pattern` that matches its path.

    `rank_pattern` is not needed, since PEFT loads a layer only if its matrices have that rank.
    """
    alphas = settings["alpha_pattern"]
    matches = alphas and _automaton(tuple(alphas)).Match(module_path.encode(errors="replace"))
    alpha = list(alphas.values())[min(matches)] if matches else settings["lora_alpha"]
    return float(alpha / (math.sqrt(rank) if settings["use_rslora"] else rank))


def _stored_settings(header: Header, config: bytes | None) -> dict[str, Json]:
    if not (stored := header.metadata.get("lora_adapter_metadata")):
        return {"": dict(parse_bounded(config, what="its PEFT config"))} if config else {}
    settings: dict[str, Json] = defaultdict(dict)
    for key, value in parse_bounded(stored.encode(), what="its PEFT config").items():
        owner, _, setting = key.rpartition(".")
        settings[owner][setting] = value
    return settings


def _scale_settings(stored: Json) -> Json:
    settings: Json = {key: usual if stored.get(key) is None else stored[key] for key, usual in _DEFAULTS.items()}
    alphas = settings["alpha_pattern"]
    if not all(map(math.isfinite, [settings["lora_alpha"], *alphas.values()])):
        raise RecordError("an alpha is not a number")
    if len(alphas) > MOST_PATTERNS or any(len(pattern) > LONGEST_PATTERN for pattern in alphas):
        limit = f"{MOST_PATTERNS:,} patterns of {LONGEST_PATTERN} characters"
        raise OverLimitError(f"its alpha_pattern is over the limit of {limit}")
    return settings


@functools.lru_cache(maxsize=8)
def _automaton(patterns: tuple[str, ...]) -> Any:
    """RE2 takes linear time whatever the pattern, where Python's own engine can take years."""
    options = re2.Options()
    options.max_mem, options.log_errors = 64 * MIB, False
    automaton = re2.Set.MatchSet(options)
    for pattern in patterns:
        try:
            automaton.Add(rf"(.*\.)?({pattern})$")
        except re2.error as error:
            raise re2.error(f"{pattern!r:.100} is no regular expression that RE2 reads") from error
    automaton.Compile()
    return automaton


def _require_plain(name: str, stored: Json) -> None:
    if (init := str(stored.get("init_lora_weights")).lower()).startswith(_CHANGING_INITS):
        evidence = f"It was initialised with {init:.40}, which changes the checkpoint's own weights."
        fix = "Save it as a plain LoRA with PEFT's path_initial_model_for_weight_conversion, or merge it with PEFT."
        raise _unsupported(name, evidence, fix)
    if variant := next(filter(stored.get, _VARIANTS), None):
        fix = "Use a plain LoRA, or merge this one into the checkpoint with PEFT and export that."
        raise _unsupported(name, f"Its PEFT settings have {variant}.", fix)


def _unsupported(name: str, evidence: str, fix: str) -> UnusableModelError:
    title = f"{name} is a kind of LoRA that SD Kiln cannot apply"
    return UnusableModelError("lora", "lora-kind-unsupported", title, evidence, fix)
