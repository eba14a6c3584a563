"""Prompts to the conditioning that the UNet takes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import transformers
from numpy.typing import NDArray

from ..protocol.findings import Finding
from ..protocol.model import PROMPT_TOKENS, Size
from .conditioning import embed_sizes
from .engines import Engines


class PromptEncoder:
    def __init__(self, engines: Engines, warn: Callable[[Finding], None]) -> None:
        self._engines, self._warn = engines, warn
        self._encoders = [part for part in engines.manifest.components if part.role.startswith("text_encoder")]
        folders = (engines.export / part.role.replace("text_encoder", "tokenizer") for part in self._encoders)
        # Before transformers 5, only the fast class reads tokenizer.json.
        kind = transformers.CLIPTokenizerFast if transformers.__version__ < "5" else transformers.CLIPTokenizer
        self._tokenizers = [kind.from_pretrained(folder, local_files_only=True) for folder in folders]

    def encode(self, prompt: str, negative_prompt: str | None, size: Size) -> dict[str, NDArray[Any]]:
        """`context`, and for SDXL `y`, with the negative half first."""
        model = self._engines.manifest.model
        positive = self._encode(prompt)
        if negative_prompt is None and model.zero_negative_prompt:
            negative = {name: np.zeros_like(array) for name, array in positive.items()}
        else:
            negative = self._encode(negative_prompt or "")
        both = {name: np.concatenate([negative[name], positive[name]]) for name in positive}
        if model.size_embedding is None:
            return {"context": both["hidden"]}
        sizes = embed_sizes(size, model.size_embedding).repeat(2, axis=0)
        return {"context": both["hidden"], "y": np.concatenate([both["pooled"], sizes], axis=1)}

    def _encode(self, text: str) -> dict[str, NDArray[Any]]:
        self._warn_if_cut(text)
        results = []
        for encoder, tokenizer in zip(self._encoders, self._tokenizers, strict=True):
            tokens = tokenizer([text], padding="max_length", max_length=PROMPT_TOKENS, truncation=True).input_ids
            results.append(self._engines.run(encoder, {"tokens": tokens}))
        return {**results[-1], "hidden": np.concatenate([result["hidden"] for result in results], axis=-1)}

    def _warn_if_cut(self, text: str) -> None:
        tokenizer, room = self._tokenizers[0], PROMPT_TOKENS - 2
        tokens = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
        if len(tokens) > room:
            title = f"A prompt has {len(tokens)} tokens, and only the first {room} are used"
            evidence = f"Left out: {tokenizer.decode(tokens[room:])[:300]}"
            self._warn(Finding("prompt-cut", "shape-out-of-range", title, evidence, "Shorten it.", "warning"))
