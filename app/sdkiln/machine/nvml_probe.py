"""Prints what NVML knows as JSON. It runs as a process of its own, because a sick driver blocks or crashes."""

import json
from typing import Any

import pynvml

from sdkiln.machine.nvml_monitor import or_none


def _device(handle: Any, card: Any, number: str) -> dict[str, Any]:
    """Describes a card or a MIG slice. A slice reports its own memory and users; the rest comes from its card."""
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(card)
    memory = or_none(pynvml.nvmlDeviceGetMemoryInfo, handle)
    users = or_none(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
    return {
        "name": or_none(pynvml.nvmlDeviceGetName, handle) or pynvml.nvmlDeviceGetName(card),
        "uuid": pynvml.nvmlDeviceGetUUID(handle),
        "architecture": f"sm_{major}{minor}",
        "number": number,
        "bus": or_none(pynvml.nvmlDeviceGetPciInfo(card).busId[-12:].lower) or "",
        "memory_total": memory and memory.total,
        "memory_free": memory and memory.free,
        "mig": handle is not card,
        "users": [{"pid": user.pid, "name": None, "memory": user.usedGpuMemory} for user in users],
    }


def _card(index: int) -> dict[str, Any]:
    try:
        card = pynvml.nvmlDeviceGetHandleByIndex(index)
        if not (or_none(pynvml.nvmlDeviceGetMigMode, card) or [0])[0]:
            return {"gpus": [_device(card, card, str(index))]}
        places = range(or_none(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0)
        slices = [or_none(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, place) for place in places]
        gpus = [_device(each, card, f"{index}:{place}") for place, each in enumerate(slices) if each is not None]
        return {"gpus": gpus, "without_slices": not gpus}
    except pynvml.NVMLError as error:
        return {"error": error.value, "message": str(error)}


def _probe() -> dict[str, Any]:
    try:
        pynvml.nvmlInit()
        cuda = or_none(pynvml.nvmlSystemGetCudaDriverVersion)
        return {
            "cards": [_card(index) for index in range(pynvml.nvmlDeviceGetCount())],
            "driver": pynvml.nvmlSystemGetDriverVersion(),
            "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        }
    except pynvml.NVMLError as error:
        return {"error": error.value, "message": str(error)}


if __name__ == "__main__":
    print(json.dumps(_probe()))
