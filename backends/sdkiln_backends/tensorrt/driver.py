"""Whether the NVIDIA driver is new enough for a TensorRT wheel."""

from dataclasses import replace

from ..protocol.findings import Finding
from ..protocol.host import Host
from ..protocol.packages import version_numbers
from ..protocol.remedies import Install

# As NVIDIA states them for classic TensorRT. It states none for TensorRT-RTX.
_OLDEST_DRIVER = {(13, "Linux"): 580, (13, "Windows"): 580, (12, "Linux"): 535, (12, "Windows"): 537}


def driver_findings(host: Host, wheel_cuda: int | None, product: str, install: Install) -> list[Finding]:
    """Finds an error if the driver lacks this major CUDA. Within one, old drivers often work, so that only warns."""
    oldest = _OLDEST_DRIVER.get((wheel_cuda or 0, host.system))
    if not (oldest and host.driver):
        return []
    where = " on the container's host" if host.computer.container else " in Windows" if host.computer.wsl2 else ""
    update = f"Update the NVIDIA driver{where} to {oldest} or later."
    if not host.allows_cuda(wheel_cuda):
        title = f"Driver {host.driver} is too old for the CUDA {wheel_cuda} build of {product}"
        too_old = Finding("driver-too-old", "driver", title, f"It supports CUDA up to {host.cuda}.", update)
        if host.allows_cuda(12):
            return [replace(too_old, fix=f"{update} Or add the CUDA 12 build.").offering(install)]
        return [too_old]
    if version_numbers(host.driver) < (oldest,):
        title = f"Driver {host.driver} is older than NVIDIA's stated minimum for {product}"
        cuda = host.cuda or wheel_cuda
        evidence = f"NVIDIA asks for {oldest} or later. It supports CUDA {cuda}, so it may well work."
        fix = f"Try it: `sdkiln selftest` tells in a few minutes. If a build hangs or fails: {update}"
        return [Finding("driver-below-minimum", "driver", title, evidence, fix, "warning")]
    return []
