from tests.doubles.machine import RTX, process_gpu, tensorrt_module

globals().update(vars(tensorrt_module(process_gpu(), RTX)))
