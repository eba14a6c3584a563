"""Lets the GPU double serve code that hands TensorRT the addresses of PyTorch's tensors, which here lie on the CPU."""

import contextlib
import ctypes
import math
import sys
from types import SimpleNamespace

import torch

from tests.doubles import trt_runtimes
from tests.doubles.gpu import CudaRuntime, Gpu, MisuseError, Settings
from tests.doubles.machine import RTX, tensorrt_module
from tests.doubles.trt_runtimes import ExecutionContext


def install(patch, release, **settings):
    """`patch` is a pytest.MonkeyPatch, and `release` the one that TensorRT-RTX claims to be."""
    gpu = Gpu(Settings(**settings))
    cuda = CudaRuntime(gpu)
    cuda.cudaSetDevice(0)
    stream = SimpleNamespace(cuda_stream=cuda.cudaStreamCreate()[1])
    stream.synchronize = lambda: cuda.cudaStreamSynchronize(stream.cuda_stream)

    class Context(ExecutionContext):
        """It works at once, since nothing here waits for a stream."""

        def __init__(self, engine):
            super().__init__(engine)
            self._tensors = {}

        def set_tensor_address(self, name, memory):
            self._tensors[name] = memory
            return True

        def set_device_memory(self, memory, size):
            if not memory:
                raise MisuseError("the working memory has no address")
            super().set_device_memory(self._own_memory(size), size)

        def execute_async_v3(self, stream_handle):
            sizes = {name: 4 * math.prod(self.get_tensor_shape(name)) for name in self._tensors}
            buffers = {name: gpu.allocate(abs(size)) for name, size in sizes.items()}
            for name, address in buffers.items():
                super().set_tensor_address(name, address)
                gpu.contents[address] = ctypes.string_at(self._tensors[name], sizes[name]) if sizes[name] > 0 else b""
            if done := super().execute_async_v3(stream_handle):
                cuda.cudaStreamSynchronize(stream_handle)
                for name in self._engine._outputs:
                    ctypes.memmove(self._tensors[name], gpu.contents[buffers[name]], sizes[name])
            for address in buffers.values():
                cuda.cudaFree(address)
            return done

    rtx = tensorrt_module(gpu, RTX)
    rtx.__version__ = release
    patch.setitem(sys.modules, "tensorrt_rtx", rtx)
    patch.setattr(trt_runtimes, "ExecutionContext", Context)
    patch.setattr(torch.cuda, "current_stream", lambda device=None: stream)
    patch.setattr(torch.cuda, "device", lambda device: contextlib.nullcontext())
    return gpu
