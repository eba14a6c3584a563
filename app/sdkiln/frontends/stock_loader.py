"""What ComfyUI_TensorRT's own loader needs of an engine."""

import re

from sdkiln.frontends.comfyui import STOCK_LOADER, ComfyUI
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.packages import version_numbers

STOCK_BACKEND = "tensorrt-classic"
_OWN_NODE = "Or export with --for comfyui, which needs nothing installed there."
_OLDEST = (10, 1)


def tensorrt_in(packages: dict[str, str]) -> tuple[str, int | None] | None:
    """The release of classic TensorRT, and the CUDA that it is for. The bindings are what is really imported."""
    for pattern in (r"tensorrt-cu(\d+)-bindings", r"tensorrt-cu(\d+)", r"tensorrt()"):
        for name, version in sorted(packages.items(), reverse=True):
            if found := re.fullmatch(pattern, name):
                return version, int(found[1]) if found[1] else None
    return None


def their_tensorrt(comfyui: ComfyUI) -> tuple[str, int | None] | None:
    """None where its Python was not found. Raises KilnError if no engine of ours could load there."""
    if (packages := comfyui.packages()) is None:
        return None
    if not (found := tensorrt_in(packages)):
        title, evidence = "ComfyUI has no TensorRT", f"None is in the Python of {comfyui.title}."
        fix = f"Install {STOCK_LOADER} with ComfyUI's Manager, which brings it. {_OWN_NODE}"
        raise failure("comfyui-lacks-tensorrt", "missing-dependency", title, evidence, fix)
    if version_numbers(found[0]) < _OLDEST:
        title, fix = f"ComfyUI's TensorRT {found[0]} is too old", f"Update it there. {_OWN_NODE}"
        raise failure("tensorrt-too-old", "version-mismatch", title, "10.1 or later is needed.", fix)
    return found


def same_release(one: str, other: str) -> bool:
    return version_numbers(one) == version_numbers(other)
