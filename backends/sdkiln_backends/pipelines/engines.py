"""An export's engines behind one call, whichever backend runs them."""

import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..protocol.backend import Arrays, Backend, Runtime
from ..protocol.findings import Finding, KilnError, failure
from ..protocol.manifest import Component, read_manifest, require_files


class NotFiniteError(KilnError):
    def __init__(self, component: Component) -> None:
        if component.precision == "fp32":
            fix = "Lower the guidance, or try another sampler or another version of the model."
        else:
            fix = f"Export again with --{'vae-' if component.role == 'vae_decoder' else ''}precision fp32."
        evidence = f"Its {component.precision} engine gave NaN or infinity, which would make a black picture."
        super().__init__(Finding("engine-not-finite", "numerics", f"The {component.title} overflows", evidence, fix))
        self.component = component


def open_runtime(backend_path: str, export: Path) -> Runtime:
    backend: Backend = pkgutil.resolve_name(backend_path)()
    return backend.open(export)


class Engines:
    def __init__(
        self, export: Path, backends: Mapping[str, str], opener: Callable[[str, Path], Runtime] = open_runtime
    ) -> None:
        self.export, self._paths, self._open = export, backends, opener
        self.manifest = read_manifest(export)
        require_files(export, self.manifest)
        names = dict.fromkeys(part.target.backend for part in self.manifest.components)
        self.backends: dict[str, Backend] = {name: pkgutil.resolve_name(backends[name])() for name in names}
        self._runtimes: dict[str, Runtime] = {}

    @property
    def device(self) -> str | None:
        return " and ".join(runtime.device for runtime in self._runtimes.values()) or None

    def run(self, component: Component, inputs: Arrays) -> Mapping[str, NDArray[Any]]:
        # A runtime hands on bare addresses, so this is the last place where a wrong array can be noticed.
        arrays = {spec.name: np.ascontiguousarray(inputs[spec.name], spec.dtype) for spec in component.inputs}
        _require_in_range(component, arrays)
        backend = component.target.backend
        if backend not in self._runtimes:
            self._runtimes[backend] = self._open(self._paths[backend], self.export)
        outputs = self._runtimes[backend].run(component, arrays)
        if not all(np.isfinite(array).all() for array in outputs.values()):
            raise NotFiniteError(component)
        return outputs

    def close(self) -> None:
        while self._runtimes:
            self._runtimes.popitem()[1].close()


def _require_in_range(component: Component, arrays: Arrays) -> None:
    if all(arrays[spec.name].ndim == len(spec.shape) for spec in component.inputs):
        shape = component.shape_of(arrays)
        expected = component.tensors_at(shape)[0]
        if component.profile.holds(shape) and all(arrays[spec.name].shape == spec.shape for spec in expected):
            return
    given = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
    title = f"The engine of the {component.title} takes another shape"
    evidence = f"It takes from {component.profile.min} up to {component.profile.max}, and was given {given}."
    raise failure("engine-wrong-shape", "engine-mismatch", title, evidence, "Export the model again.")
