"""The NVML calls that the product makes, for the GPU double."""

from types import SimpleNamespace

from tests.doubles.gpu import Settings

NVML_ERROR_DRIVER_NOT_LOADED, NVML_ERROR_LIBRARY_NOT_FOUND, NVML_ERROR_LIB_RM_VERSION_MISMATCH = 9, 12, 18
NVML_ERROR_NOT_SUPPORTED, NVML_ERROR_NOT_FOUND = 3, 6
_settings = Settings.from_variable()


class NVMLError(Exception):
    def __init__(self, value):
        self.value = value


def nvmlInit():
    if "nvmlInit" in _settings.fail:
        raise NVMLError(_settings.fail["nvmlInit"])


def nvmlSystemGetDriverVersion():
    return "580.95.05"


def nvmlDeviceGetCount():
    return 1


def nvmlDeviceGetHandleByIndex(index):
    return index


def nvmlDeviceGetName(handle):
    return _settings.name


def nvmlDeviceGetUUID(handle):
    return "GPU-5b1c8e0a-0000-4000-8000-000000000000"


def nvmlDeviceGetCudaComputeCapability(handle):
    return tuple(_settings.capability)


def nvmlDeviceGetMemoryInfo(handle, version=None):
    return SimpleNamespace(total=_settings.memory, used=_settings.memory // 4)


def nvmlDeviceGetUtilizationRates(handle):
    if _settings.load is None:
        raise NVMLError(NVML_ERROR_NOT_SUPPORTED)
    return SimpleNamespace(gpu=_settings.load)


def nvmlDeviceGetComputeRunningProcesses(handle):
    return [SimpleNamespace(pid=pid, usedGpuMemory=None) for pid in _settings.process_loads_by_pid()]


def nvmlDeviceGetProcessUtilization(handle, timeStamp):
    loads = _settings.process_loads_by_pid()
    if not any(loads.values()):
        raise NVMLError(NVML_ERROR_NOT_SUPPORTED if _settings.load is None else NVML_ERROR_NOT_FOUND)
    return [SimpleNamespace(pid=pid, smUtil=load) for pid, load in loads.items() if load]
