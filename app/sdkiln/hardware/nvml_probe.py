"""Prints the NVIDIA GPUs as JSON. It runs as a process of its own, because a sick driver blocks or crashes."""

import json
from typing import Any

import pynvml

_REASONS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "No NVIDIA driver is installed.",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "The NVIDIA driver is installed but not loaded.",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "The NVIDIA driver was updated, and the machine needs a restart.",
}


def _describe(index: int) -> dict[str, Any] | None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError:  # counted, but not ours to use
        return None
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    name, uuid = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)
    return {"name": name, "uuid": uuid, "architecture": f"sm_{major}{minor}"}


def _probe() -> dict[str, Any]:
    try:
        pynvml.nvmlInit()
        gpus = list(filter(None, map(_describe, range(pynvml.nvmlDeviceGetCount()))))
        return {"gpus": gpus, "driver": pynvml.nvmlSystemGetDriverVersion()}
    except pynvml.NVMLError as error:
        return {"no_gpu_reason": _REASONS.get(error.value, f"The NVIDIA driver reports: {error}.")}


if __name__ == "__main__":
    print(json.dumps(_probe()))
