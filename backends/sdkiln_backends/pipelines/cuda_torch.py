"""Proves that this environment's PyTorch can use the GPU."""

import torch

from ..protocol.events import Reporter
from ..protocol.findings import failure
from ..protocol.steps import CudaTorch, ProveCudaTorch


def prove(request: ProveCudaTorch, reporter: Reporter) -> CudaTorch:
    title, fix = f"PyTorch {torch.__version__} cannot use the GPU", "Update the NVIDIA driver, and try again."
    picture, kernel = torch.randn(1, 4, 32, 32), torch.randn(8, 4, 3, 3)
    try:
        on_gpu = torch.conv2d(picture.cuda().half(), kernel.cuda().half()).float().cpu()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
        raise failure("torch-without-gpu", "driver", title, str(error)[:500], fix) from error
    if not torch.allclose(on_gpu, torch.conv2d(picture, kernel), atol=0.2):
        raise failure("torch-without-gpu", "numerics", title, "A convolution there gave the wrong answer.", fix)
    return CudaTorch(str(torch.__version__), torch.cuda.get_device_name())
