"""Collects TensorRT's errors. It reports failure as None or False, and says why only to its logger."""

import re
import sys
from typing import Any

from ..protocol.findings import MEMORY_ADVICE, Category, KilnError, failure

DEVICE_MEMORY_ADVICE = "Close other programs that use the GPU, or export at a smaller size."
DRIVER_ADVICE = "Install a current NVIDIA driver (580 or later for CUDA 13), restart, and check that nvidia-smi works."
_CAUSES: tuple[tuple[str, str, Category, str], ...] = (
    (r"bad_alloc|bad allocation", "out-of-memory", "host-memory", MEMORY_ADVICE),
    (r"out ?of ?memory|insufficient (memory|workspace)", "gpu-memory-full", "device-memory", DEVICE_MEMORY_ADVICE),
    (r"cudaError 35|driver version is insufficient|CUDA initiali[sz]ation", "cuda-driver", "driver", DRIVER_ADVICE),
)


class TensorRtLog:
    def __init__(self, trt: Any, echo_from: Any) -> None:
        errors: list[str] = []

        class Logger(trt.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    errors.append(message.strip())
                if int(severity) <= int(echo_from):
                    print(f"[TensorRT {severity.name}] {message}", file=sys.stderr, flush=True)

        self.errors = errors
        self.logger = Logger()

    def failure(self, code: str, category: Category, title: str, fix: str) -> KilnError:
        """Explains a failure by the first logged error: without a GPU, `cudaError 35` follows any other."""
        evidence = self.errors[0] if self.errors else "TensorRT gave no reason."
        self.errors.clear()
        for pattern, known_code, known_category, advice in _CAUSES:
            if re.search(pattern, evidence, re.IGNORECASE):
                return failure(known_code, known_category, title, evidence, advice)
        return failure(code, category, title, evidence, fix)
