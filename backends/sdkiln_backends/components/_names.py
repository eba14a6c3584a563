"""Helpers for renaming a checkpoint's tensors. Nothing is read: only the names and places of tensors change."""

from collections.abc import Callable

from ..protocol.model import Weights


def under(prefix: str, tensors: Weights, rename: Callable[[str], str] = str) -> Weights:
    """The tensors whose names start with the prefix, without it."""
    return {rename(name.removeprefix(prefix)): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def renamed(name: str, prefixes: dict[str, str]) -> str:
    """Replaces the first of the prefixes that the name starts with."""
    return next((new + name.removeprefix(old) for old, new in prefixes.items() if name.startswith(old)), name)
