"""What counts as a wrong output or a wrong picture."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..protocol.findings import Finding
from ..protocol.manifest import Component
from ..protocol.model import Size

# Relative L2 difference from PyTorch: above the first a warning, above the second a failure.
# They are loose because trained weights are noisier in half precision than random ones.
TOLERANCES = {"fp32": (0.02, 0.15), "fp16": (0.02, 0.15), "bf16": (0.06, 0.25)}
_BLACK_BELOW = 8  # of 255, for the brightest pixel
_FLAT_BELOW = 1.5  # of 255, for the standard deviation of the liveliest channel
_REBUILD = "Export the model again. If that gives the same result, try --precision fp32 or another target."


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    if actual.shape != expected.shape:
        return 1.0
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(actual - expected) / max(float(np.linalg.norm(expected)), 1e-12))


def judge_error(component: Component, error: float) -> Finding | None:
    moderate, gross = TOLERANCES[component.precision]
    evidence = f"Its output differs by {error:.1%}. Up to {moderate:.0%} is usual, and over {gross:.0%} fails."
    if error > gross:
        return Finding("engine-wrong", "numerics", f"The {component.title} does not match PyTorch", evidence, _REBUILD)
    if error > moderate:
        title = f"The {component.title} drifts from PyTorch"
        fix = "Look at the picture. If it is poor, export again with --precision fp32."
        return Finding("engine-drifts", "numerics", title, evidence, fix, "warning")
    return None


def judge_picture(pixels: NDArray[np.uint8], size: Size) -> Finding | None:
    height, width = pixels.shape[:2]
    if Size(width, height) != size:
        evidence = f"It is {width}x{height}, not {size}."
        return Finding("picture-wrong-size", "engine-mismatch", "The picture has the wrong size", evidence, _REBUILD)
    if pixels.max() < _BLACK_BELOW:
        evidence = f"Its brightest pixel is {pixels.max()} of 255."
        return Finding("picture-black", "numerics", f"The picture at {size} is black", evidence, _REBUILD)
    if (spread := pixels.std(axis=(0, 1)).max()) < _FLAT_BELOW:
        evidence = f"Its pixels vary by {spread:.1f} of 255."
        return Finding("picture-flat", "numerics", f"The picture at {size} is one flat colour", evidence, _REBUILD)
    return None
