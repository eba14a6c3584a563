from tests.doubles.gpu import CudaRuntime
from tests.doubles.machine import process_gpu

__getattr__ = CudaRuntime(process_gpu()).__getattribute__
