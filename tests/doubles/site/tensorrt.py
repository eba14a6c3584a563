from tests.doubles.machine import process_gpu, tensorrt_module

globals().update(vars(tensorrt_module(process_gpu(), process_gpu().settings.classic_release)))
