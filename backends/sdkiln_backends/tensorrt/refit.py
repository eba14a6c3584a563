"""Gives a loaded engine its weights. Classic TensorRT, TensorRT-RTX and the ComfyUI node all come through here."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from ..protocol.costs import BYTES_PER_VALUE
from ..protocol.findings import KilnError
from ..protocol.manifest import Component
from ..protocol.remedies import BAKED_REBUILD
from ..protocol.units import MIB
from ..weights.slots import Origins, Slots, changed_slots
from .log import TensorRtLog

ReadWeight = Callable[[str], Any]  # gives a weight's bytes in the engine's precision, as a contiguous numpy array
_DATA_TYPES = {"fp16": "HALF", "bf16": "BF16", "fp32": "FLOAT"}
_BYTES_AT_ONCE = 512 * MIB


class RefittableEngine:
    """Remembers which weights an engine holds, so that only those that differ are read and sent."""

    def __init__(self, trt: Any, log: TensorRtLog, engine: Any, component: Component, slots: Slots) -> None:
        self._trt, self._log, self._engine, self._component, self._slots = trt, log, engine, component, slots
        self._held: Origins = {}

    @property
    def is_empty(self) -> bool:
        return not self._held

    def holds(self, wanted: Origins) -> bool:
        """Whether the latest refit was given this very mapping. It is quick enough to ask before every step."""
        return self._held is wanted

    def refit(self, wanted: Origins, read: ReadWeight) -> None:
        """The engine must have no work under way. After a failure, the next call sends every weight."""
        held, self._held = self._held, {}
        names = changed_slots(self._slots, held, wanted)
        # A stripped engine needs all its weights at once. Later, a few at a time keep the merged ones' memory low.
        for group in self._groups(names) if held else [names]:
            self._send(group, read)
        self._held = wanted

    def _groups(self, names: list[str]) -> Iterator[list[str]]:
        group, size = list[str](), 0
        for name in names:
            group.append(name)
            size += math.prod(self._slots[name]) * BYTES_PER_VALUE[self._component.precision]
            if size >= _BYTES_AT_ONCE or name == names[-1]:
                yield group
                group, size = [], 0

    def _send(self, names: list[str], read: ReadWeight) -> None:
        try:
            refitter = self._trt.Refitter(self._engine, self._log.logger)
        except TypeError as error:  # how the bindings report a null refitter
            raise self._failure("It cannot be refitted.") from error
        # TensorRT reports no missing weights for a fresh stripped engine, which would then run on garbage.
        theirs = set(refitter.get_all_weights())
        if strays := sorted(theirs ^ set(self._slots)):
            raise self._failure(f"It lists {len(theirs)} weights and SD Kiln {len(self._slots)}: see {strays[0]}.")
        kind, precision = getattr(self._trt.DataType, _DATA_TYPES[self._component.precision]), self._component.precision
        arrays: dict[str, Any] = {}  # TensorRT reads them only in the refit itself
        while names:
            for name in names:
                array = arrays[name] = read(name)
                weights = self._trt.Weights(kind, array.ctypes.data, array.nbytes // BYTES_PER_VALUE[precision])
                if not refitter.set_named_weights(name, weights):
                    raise self._failure(f"It refuses {name}.")
            # Weights that the builder fused, as an attention's three, can only be changed together.
            names = [name for name in refitter.get_missing_weights() if name in self._slots and name not in arrays]
        if not refitter.refit_cuda_engine():
            raise self._failure("The refit failed.")

    def _failure(self, evidence: str) -> KilnError:
        self._log.errors[:1] = [" ".join([evidence, *self._log.errors[:1]])]
        title = f"The engine of the {self._component.title} could not take its weights"
        error = self._log.failure("refit-failed", "engine-mismatch", title, "A baked engine needs no refit.")
        return KilnError(error.finding.offering(BAKED_REBUILD))
