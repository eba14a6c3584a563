import sys

import pytest

from sdkiln_backends.tensorrt import device
from tests.doubles.gpu import CudaRuntime, Gpu, Settings
from tests.doubles.machine import RTX, tensorrt_module


@pytest.fixture
def install_gpu(monkeypatch):
    """Puts the doubles in place of the vendor's libraries, in this process."""

    def install(**settings):
        gpu = Gpu(Settings(**settings))
        monkeypatch.setattr(device, "cudart", CudaRuntime(gpu))
        monkeypatch.setitem(sys.modules, "tensorrt_rtx", tensorrt_module(gpu, RTX))
        monkeypatch.setitem(sys.modules, "tensorrt", tensorrt_module(gpu, gpu.settings.classic_release))
        return gpu

    return install


@pytest.fixture(scope="session")
def rtx_demo(app, demo):
    """The practice model, built and checked on the double of an RTX 4090."""
    return app.with_gpu(Settings())("demo").ok()


@pytest.fixture(scope="session")
def rtx_sdxl(app, tiny_sdxl):
    return app.with_gpu(Settings())("export", tiny_sdxl[1], "--size", "72x104").ok()
