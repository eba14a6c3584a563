"""The light descriptions of the two TensorRT products."""

import re
import sys
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

from ..protocol.backend import Backend, Runtime
from ..protocol.events import Progress
from ..protocol.findings import Finding, failure
from ..protocol.host import Choice, Gpu, Host, Target
from ..protocol.model import Precision
from ..protocol.steps import Build

_RTX_ARCHITECTURES = {
    "sm_75": "RTX 20 series",
    "sm_80": "A100",
    "sm_86": "RTX 30 series",
    "sm_89": "RTX 40 series",
    "sm_120": "RTX 50 series",
    "sm_121": "DGX Spark",
}
_OLDEST_CAPABILITY = 75
_BF16_FROM_CAPABILITY = 80
_OLDEST_CLASSIC = (10, 1)  # earlier releases have no strong typing or progress monitor


def capability(architecture: str | None) -> int:
    return int((architecture or "0").removeprefix("sm_"))


class TensorRtBackend(Backend):
    module: ClassVar[str]
    check_steps = 20
    speed = 50

    @abstractmethod
    def _is_for(self, target: Target, gpu: Gpu, host: Host) -> bool: ...

    def precisions(self, target: Target) -> tuple[Precision, ...]:
        has_bf16 = capability(target.architecture) >= _BF16_FROM_CAPABILITY
        return ("fp16", "bf16", "fp32") if has_bf16 else ("fp16", "fp32")

    def cannot_run(self, target: Target, host: Host) -> Finding | None:
        needed = f"an {target.architecture} GPU" + (f" under {target.system}" if target.system else "")
        if not host.gpu:
            return Finding("gpu-missing", "unsupported-hardware", f"The engines need {needed}", host.no_gpu_reason)
        if not self._is_for(target, host.gpu, host):
            evidence = f"This machine has {host.gpu.name} ({host.gpu.architecture}) under {host.system}."
            return Finding("gpu-different", "engine-mismatch", f"The engines need {needed}", evidence)
        if (version := self._version(host)) != target.version:
            return Finding(
                "tensorrt-different",
                "version-mismatch" if version else "missing-dependency",
                f"The engines need {self.title} {target.version}",
                f"This machine has {version or 'none'}, and an engine loads only in the release that built it.",
                f"Export the model again here, or run: {_install(f'{self._package}=={target.version}')}",
            )
        if "cuda-bindings" not in host.packages:
            title = "The engines need the cuda-bindings package to run"
            return Finding(
                "cuda-bindings-missing", "missing-dependency", title, fix=f"Run: {_install('cuda-bindings')}"
            )
        return None

    def build(self, request: Build, folder: Path, progress: Progress) -> str:
        from .builder import build_engine

        return build_engine(self.module, request, folder, progress)

    def open(self, export: Path) -> Runtime:
        from .runtime import TensorRtRuntime

        return TensorRtRuntime(self.module, export)

    def worker_environment(self, host: Host) -> dict[str, str]:
        # By UUID, since CUDA and NVML may number the cards differently.
        return {"CUDA_VISIBLE_DEVICES": host.gpu.uuid} if host.gpu else {}

    @property
    def _package(self) -> str:
        return self.module.replace("_", "-")

    def _version(self, host: Host) -> str | None:
        names = (self._package + suffix for suffix in ("", "-cu13", "-cu12"))
        return next((host.packages[name] for name in names if name in host.packages), None)

    def _require_version(self, host: Host) -> str:
        if version := self._version(host):
            return version
        title, fix = f"{self.title} is not installed", f"Run: {_install(self._package)}"
        raise failure("tensorrt-missing", "missing-dependency", title, fix=fix)

    def _require_gpu(self, host: Host) -> Gpu:
        if not host.gpu:
            raise failure(
                "gpu-missing",
                "unsupported-hardware",
                f"{self.title} has no GPU to build for",
                host.no_gpu_reason,
                "To build for an RTX card in another machine, name it, as in --target tensorrt-rtx:sm_89. "
                "To run here, use --target cpu.",
            )
        if capability(host.gpu.architecture) < _OLDEST_CAPABILITY:
            evidence = f"It is {host.gpu.architecture}; Turing (sm_75, the RTX 20 series) or later is needed."
            title = f"{host.gpu.name} is too old for TensorRT"
            raise failure("gpu-too-old", "unsupported-hardware", title, evidence, "Use --target cpu.")
        return host.gpu


class RtxBackend(TensorRtBackend):
    name = "tensorrt-rtx"
    title = "TensorRT-RTX"
    module = "tensorrt_rtx"

    def preference(self, host: Host) -> int:
        # NVIDIA lists RTX cards. It does not name the A100, or the T4, L4 and L40S that share their architectures.
        gpu = host.gpu
        listed = gpu and gpu.architecture in _RTX_ARCHITECTURES and re.search("RTX|GeForce|GB10", gpu.name)
        return 3 if listed else 0

    def choose(self, host: Host, architecture: str | None) -> Choice:
        gpu = None if architecture else self._require_gpu(host)
        wanted = gpu.architecture if gpu else "sm_" + re.sub(r"^sm|[_.]", "", architecture or "")
        if wanted not in _RTX_ARCHITECTURES:
            known = ", ".join(f"{name} ({cards})" for name, cards in _RTX_ARCHITECTURES.items())
            raise failure(
                "architecture-unknown",
                "unsupported-hardware",
                f"TensorRT-RTX cannot build for {architecture or wanted}",
                f"It builds for {known}.",
                "Choose one of those, or use --target tensorrt-classic on the machine that has the card.",
            )
        target = Target(self.name, self._require_version(host), wanted, gpu.name if gpu else None)
        reason = f"TensorRT-RTX builds for {gpu.name if gpu else _RTX_ARCHITECTURES[wanted]} ({wanted})."
        unlisted = Finding(
            "gpu-unlisted",
            "unsupported-hardware",
            "NVIDIA does not list this GPU for TensorRT-RTX",
            "The engines will build, but may not run.",
            "Prefer --target tensorrt-classic on the machine that has the card.",
            "warning",
        )
        return Choice(target, reason, [unlisted] if wanted == "sm_80" or (gpu and not self.preference(host)) else [])

    def architectures(self) -> dict[str, str]:
        return {name: cards for name, cards in _RTX_ARCHITECTURES.items() if name != "sm_80"}

    def build_seconds(self, parameters: int) -> float:
        return 2 + parameters / 25e6

    def _is_for(self, target: Target, gpu: Gpu, host: Host) -> bool:
        return gpu.architecture == target.architecture


class ClassicBackend(TensorRtBackend):
    name = "tensorrt-classic"
    title = "Classic TensorRT"
    module = "tensorrt"

    def preference(self, host: Host) -> int:
        return 2 if host.gpu and capability(host.gpu.architecture) >= _OLDEST_CAPABILITY else 0

    def choose(self, host: Host, architecture: str | None) -> Choice:
        if architecture:
            title = "Classic TensorRT builds only for the GPU in this machine"
            fix = f"Use --target tensorrt-classic there, or --target tensorrt-rtx:{architecture} anywhere."
            raise failure("target-unknown", "configuration", title, "It times its kernels on the card.", fix)
        gpu, version = self._require_gpu(host), self._require_version(host)
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_CLASSIC:
            title, fix = f"TensorRT {version} is too old", f"Run: {_install('--upgrade tensorrt')}"
            raise failure("tensorrt-too-old", "version-mismatch", title, "10.1 or later is needed.", fix)
        target = Target(self.name, version, gpu.architecture, gpu.name, host.system)
        return Choice(target, f"Classic TensorRT builds for {gpu.name} ({gpu.architecture}).")

    def build_seconds(self, parameters: int) -> float:
        return 20 + parameters / 4e6  # from public reports of 2 to 10 minutes for a UNet

    def _is_for(self, target: Target, gpu: Gpu, host: Host) -> bool:
        return (gpu.architecture, host.system) == (target.architecture, target.system)


def _install(requirement: str) -> str:
    return f'"{sys.executable}" -m pip install {requirement}'
