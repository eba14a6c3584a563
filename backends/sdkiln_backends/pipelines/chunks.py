"""Splits a long prompt as A1111 does, so that it means the same here."""

import re
from collections.abc import Callable

from ..protocol.shapes import CHUNK_ROOM

_BREAK = re.compile(r"\s*\bBREAK\b\s*")
_COMMA_REACH = 20  # a full chunk ends at its last comma, if that lies this near its end


def split_prompt(text: str, tokenize: Callable[[str], list[int]]) -> list[list[int]]:
    """Splits a prompt into one or more chunks, without start and end tokens. The word BREAK starts a new chunk."""
    comma, chunks = tokenize(",")[-1], []
    for passage in _BREAK.split(text):
        chunk: list[int] = []
        for token in tokenize(passage):
            if len(chunk) == CHUNK_ROOM:
                near = (index + 1 for index in range(CHUNK_ROOM - _COMMA_REACH, CHUNK_ROOM) if chunk[index] == comma)
                end = CHUNK_ROOM if token == comma else max(near, default=CHUNK_ROOM)
                chunks.append(chunk[:end])
                chunk = chunk[end:]
            chunk.append(token)
        chunks.append(chunk)
    return chunks[:-1] if len(chunks) > 1 and not chunks[-1] else chunks
