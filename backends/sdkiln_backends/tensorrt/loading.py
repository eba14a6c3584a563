"""Imports a TensorRT product, wherever it is installed."""

import contextlib
import ctypes
import importlib
import importlib.util
from pathlib import Path
from typing import Any


def import_tensorrt(module: str) -> Any:
    # NVIDIA's package finds its libraries with a glob of its own folder, which fails if a name there has brackets.
    spec = importlib.util.find_spec(f"{module}_libs")
    if spec and spec.origin and "[" in spec.origin:
        libraries = [path for path in Path(spec.origin).parent.iterdir() if {".so", ".dll"} & set(path.suffixes)]
        for library in libraries * 2:  # twice, for those that need another
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(library))
    return importlib.import_module(module)
