"""Prints the GPUs' load and memory as a JSON line each second, until nobody reads them."""

import json
import time
from collections.abc import Callable
from typing import Any

import pynvml


def or_none(query: Callable[..., Any], *arguments: Any) -> Any:
    """Calls NVML. Returns None if the driver does not support the query, as under MIG, WSL2 and Windows."""
    try:
        return query(*arguments)
    except Exception:  # an old driver raises an error that is no NVMLError
        return None


def _process_loads(handle: Any) -> dict[int, int] | None:
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, int((time.time() - 2) * 1e6))
    except pynvml.NVMLError as error:
        return {} if error.value == pynvml.NVML_ERROR_NOT_FOUND else None  # "not found": no process did anything
    return {sample.pid: sample.smUtil for sample in sorted(samples, key=lambda sample: sample.smUtil)}


def _reading(handle: Any) -> dict[str, Any]:
    memory = or_none(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return {
        "load": or_none(lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu),
        "used": memory and memory.used,
        "total": memory and memory.total,
        "processes": or_none(lambda: [each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)]),
        "process_loads": or_none(_process_loads, handle),
    }


def _monitor() -> None:
    pynvml.nvmlInit()
    indices = range(pynvml.nvmlDeviceGetCount())
    handles = [or_none(pynvml.nvmlDeviceGetHandleByIndex, index) for index in indices]
    while True:
        print(json.dumps([_reading(handle) for handle in handles if handle is not None]), flush=True)
        time.sleep(1)


if __name__ == "__main__":
    _monitor()
