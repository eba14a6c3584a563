"""The weights that a swappable engine takes, and which of them a new model changes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..protocol.manifest import Component, ModelWeights
from ..protocol.model import Weights
from ..protocol.records import parse_json

Slots = dict[str, tuple[int, ...]]  # each weight's shape, by name
Origins = Mapping[str, object]  # for each weight, something that is equal whenever its values are


def read_slots(export: Path, component: Component) -> Slots:
    assert component.slots
    return {name: tuple(shape) for name, shape in parse_json((export / component.slots).read_bytes()).items()}


def origins_of(weights: Weights, model: ModelWeights) -> Origins:
    return {name: (each, [model.stamps[piece.file] for piece in each.pieces]) for name, each in weights.items()}


def changed_slots(slots: Slots, held: Origins, wanted: Origins) -> list[str]:
    return [name for name in slots if name not in held or held[name] != wanted.get(name)]


def without_loras(weights: Weights) -> Weights:
    return {name: replace(tensor, changes=()) for name, tensor in weights.items()}
