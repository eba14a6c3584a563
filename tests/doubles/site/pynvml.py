"""The NVML calls that the product makes, for the GPU double."""

from tests.doubles.gpu import Settings

NVML_ERROR_DRIVER_NOT_LOADED, NVML_ERROR_LIBRARY_NOT_FOUND, NVML_ERROR_LIB_RM_VERSION_MISMATCH = 9, 12, 18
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
