"""Finds what this machine has, with no network and no vendor library in this process."""

import platform
from dataclasses import replace
from pathlib import Path

from sdkiln.machine.computer import describe_computer
from sdkiln.machine.neuron import with_chips
from sdkiln.machine.nvidia import NvidiaProbe, gpus_named
from sdkiln.machine.pci import NVIDIA, PciDevice, pci_devices
from sdkiln.system.deadline import in_background
from sdkiln_backends.protocol.findings import Finding, failure
from sdkiln_backends.protocol.host import Host
from sdkiln_backends.protocol.packages import installed_packages

ROOT = Path("/")  # of /sys, /proc and /dev
# A healthy driver that has to wake several cards can take many seconds. A job can wait that long; a query cannot.
PATIENT_SECONDS, BRISK_SECONDS = 15.0, 5.0


def detect_host(device: str | None = None, seconds: float = PATIENT_SECONDS) -> Host:
    """Probes the hardware, giving each probe `seconds` to answer. `device` is --device as the user typed it."""
    nvidia, reading = NvidiaProbe(), in_background(_read_system_files)
    packages = installed_packages()
    try:
        host, cards = reading.result(seconds)
    except TimeoutError:
        title, fix = "The system's device files do not answer", "A driver is stuck. Restart the machine."
        problem = Finding("system-files-silent", "driver", title, f"They were given {seconds:g} s.", fix, "warning")
        host, cards = Host(platform.system(), problems=[problem]), []
    return with_device(nvidia.added_to(replace(host, packages=packages), cards, seconds), device)


def with_device(host: Host, typed: str | None) -> Host:
    """Selects a device by its number, the start of its UUID, or a part of its name that fits only one model."""
    text = (typed or "").strip().lower()
    if not text:
        return replace(host, device=None)
    number = text.removeprefix("cuda:").removeprefix("neuron")
    in_name = [gpu for gpu in host.gpus if len(text) > 1 and text in gpu.name.lower()]
    gpus = gpus_named(host.gpus, number) or (in_name if len({gpu.name for gpu in in_name}) == 1 else [])
    if gpus:
        return replace(host, device=gpus[0].uuid)
    if any(number == str(chip.number) for chip in host.chips):
        return replace(host, device=number)
    known = [f"{each.number} ({each.name})" for each in host.gpus] + [f"{c.number} ({c.name})" for c in host.chips]
    evidence = f"This machine has {', '.join(known)}." if known else host.no_gpu_reason
    fix = "Give a device's number, its UUID or a part of its name, or leave out --device."
    raise failure("device-unknown", "configuration", f"There is no device {typed!r:.80}", evidence, fix)


def _read_system_files() -> tuple[Host, list[PciDevice]]:
    bus, host = pci_devices(ROOT), Host(platform.system(), computer=describe_computer(ROOT))
    host = with_chips(host, bus, ROOT)
    return host, [each for each in bus if each.vendor == NVIDIA]
