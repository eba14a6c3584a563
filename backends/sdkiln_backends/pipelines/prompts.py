"""Encodes prompts into the conditioning that the UNet takes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray

from ..protocol.findings import Finding
from ..protocol.model import Size
from ..protocol.remedies import Changes, Rebuild
from ..protocol.shapes import CHUNK_ROOM, MOST_PROMPT_TOKENS, PROMPT_TOKENS
from .chunks import split_prompt
from .conditioning import embed_sizes
from .engines import Engines

Condition = dict[str, NDArray[Any]]  # one row of `context`, and for SDXL of `y`


class PromptEncoder:
    def __init__(self, engines: Engines, warn: Callable[[Finding], None]) -> None:
        self._engines, self._warn = engines, warn
        self._encoders = engines.manifest.components_for("encode-text")
        folders = (engines.export / str(part.spec.tokenizer) for part in self._encoders)
        # Before transformers 5, only the fast class reads tokenizer.json.
        kind = transformers.CLIPTokenizerFast if transformers.__version__ < "5" else transformers.CLIPTokenizer
        self._tokenizers = [kind.from_pretrained(folder, local_files_only=True) for folder in folders]

    def encode(self, prompt: str, negative_prompt: str | None, size: Size, guided: bool = True) -> list[Condition]:
        """Returns the negative prompt's condition, only if `guided`, and then the prompt's."""
        model = self._engines.manifest.model
        encoded = [self._encode(prompt, size)]
        if guided and negative_prompt is None and model.zero_negative_prompt:
            encoded.insert(0, {name: np.zeros_like(array) for name, array in encoded[0].items()})
        elif guided:
            encoded.insert(0, self._encode(negative_prompt or "", size))
        if model.size_embedding is None:
            return [{"context": each["hidden"]} for each in encoded]
        sizes = embed_sizes(size, model.size_embedding)
        return [{"context": each["hidden"], "y": np.concatenate([each["pooled"], sizes], axis=1)} for each in encoded]

    def _encode(self, text: str, size: Size) -> dict[str, NDArray[Any]]:
        """Encodes the text one chunk at a time. SDXL's pooled output is that of the first chunk."""
        room = self._engines.manifest.component("denoise", size).profile.prompt_room
        splits = [split_prompt(text, functools.partial(_tokens, tokenizer)) for tokenizer in self._tokenizers]
        needed = max(map(len, splits))
        count = min(needed, room // CHUNK_ROOM)
        if count < needed:
            self._warn_of_cut(max(splits, key=len), count)
        hidden, results = [], []
        for encoder, tokenizer, chunks in zip(self._encoders, self._tokenizers, splits, strict=True):
            rows = [_framed(tokenizer, chunk) for chunk in (chunks + [[]] * count)[:count]]
            results = [self._engines.run(encoder, {"tokens": [row]}) for row in rows]
            hidden.append(np.concatenate([result["hidden"] for result in results], axis=1))
        return {**results[0], "hidden": np.concatenate(hidden, axis=-1)}

    def _warn_of_cut(self, chunks: list[list[int]], kept: int) -> None:
        left_out = [token for chunk in chunks[kept:] for token in chunk]
        total, needed = sum(map(len, chunks)), len(chunks) * CHUNK_ROOM
        title = f"A prompt has {total} tokens, and only the first {total - len(left_out)} are used"
        evidence = (
            f"This export takes up to {kept * CHUNK_ROOM}, in chunks of {CHUNK_ROOM}. "
            f"Left out of the prompt: {self._tokenizers[0].decode(left_out)[:300]}"
        )
        cut = Finding("prompt-cut", "shape-out-of-range", title, evidence, "Shorten it.", "warning")
        if self._engines.backend.capabilities.dynamic_shapes and needed <= MOST_PROMPT_TOKENS:
            cut = cut.offering(Rebuild(f"Rebuild for {needed} tokens", Changes(tokens=needed)))
        self._warn(cut)


def _tokens(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer(text, add_special_tokens=False, verbose=False).input_ids)


def _framed(tokenizer: Any, chunk: list[int]) -> list[int]:
    tokens = [tokenizer.bos_token_id, *chunk, tokenizer.eos_token_id]
    return tokens + [tokenizer.pad_token_id] * (PROMPT_TOKENS - len(tokens))
