"""Whether the NVIDIA driver is new enough for a TensorRT wheel."""

from dataclasses import replace

from ..protocol.findings import Finding
from ..protocol.host import Host
from ..protocol.packages import version_numbers
from ..protocol.remedies import Install, Selftest

# As NVIDIA states them for classic TensorRT. It states none for TensorRT-RTX.
_OLDEST_DRIVER = {(13, "Linux"): 580, (13, "Windows"): 580, (12, "Linux"): 535, (12, "Windows"): 537}
# Classic releases up to this one list CUDA 12.1, whose programs run on the first drivers of CUDA 12.
_LAST_EARLY_RELEASE, _OLDEST_FOR_EARLY = (10, 6), {"Linux": (525,), "Windows": (528,)}


def driver_findings(host: Host, wheel_cuda: int | None, product: str, install: Install) -> list[Finding]:
    """Finds an error if the driver lacks this major CUDA. Within one, old drivers often work, so that only warns."""
    oldest = _OLDEST_DRIVER.get((wheel_cuda or 0, host.system))
    if not (oldest and host.driver):
        return []
    where = " on the container's host" if host.computer.container else " in Windows" if host.computer.wsl2 else ""
    update = f"the NVIDIA driver{where} to {oldest} or later"
    if not host.allows_cuda(wheel_cuda):
        title = f"Driver {host.driver} is too old for the CUDA {wheel_cuda} build of {product}"
        evidence = f"It supports CUDA up to {host.cuda}."
        if not host.allows_cuda(12):
            return [Finding("driver-too-old", "driver", title, evidence, f"Update {update}.")]
        evidence += f" The CUDA 12 build runs on it, so there is no need to update {update}."
        return [Finding("driver-too-old", "driver", title, evidence).offering(install)]
    driver, release = version_numbers(host.driver), version_numbers(host.packages.get("tensorrt-cu12", ""))[:2]
    early_would_do = install.name.endswith("-classic") and wheel_cuda == 12 and driver >= _OLDEST_FOR_EARLY[host.system]
    if driver >= (oldest,) or (early_would_do and release and release <= _LAST_EARLY_RELEASE):
        return []
    title = f"Driver {host.driver} is older than NVIDIA's stated minimum for {product}"
    evidence = f"NVIDIA asks for {oldest} or later. It supports CUDA {host.cuda or wheel_cuda}, so it may well work."
    fix = f"If a build hangs or fails, update {update}."
    below = Finding("driver-below-minimum", "driver", title, evidence, fix, "warning")
    if early_would_do:  # which `env install` picks for this driver
        below = replace(below, fix=f"{fix} Release 10.6 needs no newer driver.").offering(install)
    return [below.offering(Selftest(install.name))]
