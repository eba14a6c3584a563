"""Inferentia and Trainium, from sysfs alone: AWS's own tools may call the cloud's metadata address."""

import re
from dataclasses import replace
from pathlib import Path

from sdkiln.machine.pci import PciDevice
from sdkiln.system.usage import proc_text
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.host import Chip, Host
from sdkiln_backends.protocol.units import GIB

_INF1 = Chip("Inferentia", "inf1", 0, 4, 8 * GIB)
_BY_PCI_ID = {
    **dict.fromkeys(range(0x7064, 0x7068), _INF1),
    0x7164: Chip("Trainium", "trn1", 0, 2, 32 * GIB),
    0x7264: Chip("Inferentia2", "inf2", 0, 2, 32 * GIB),
    0x7364: Chip("Trainium2", "trn2", 0, 8, 96 * GIB),
}
_DRIVER_FOLDER = "sys/devices/virtual/neuron_device"


def with_chips(host: Host, on_bus: list[PciDevice], root: Path) -> Host:
    kinds = [_BY_PCI_ID[each.device] for each in on_bus if each.device in _BY_PCI_ID]
    if not kinds:
        return host
    chips = [_described(replace(kind, number=number), root) for number, kind in enumerate(kinds)]
    name, problems, driver = chips[0].name, list(host.problems), None
    if chips[0].generation == _INF1.generation:
        evidence = "Its compiler is not the one that optimum-neuron uses for Stable Diffusion."
        fix = "Use an inf2 machine: inf2.8xlarge compiles and runs, and inf2.xlarge runs."
        title = "Inf1, the first Inferentia, cannot run these models"
        problems.append(Finding("inf1-unsupported", "unsupported-hardware", title, evidence, fix, "warning"))
    if not re.search(r"(?m)^\s*\d+ neuron$", proc_text(root / "proc/devices")):
        fix = "Install AWS's aws-neuronx-dkms package, then run: sudo modprobe neuron"
        title, evidence = f"{name} is there, but its driver is not loaded", "/proc/devices has no line for it."
        problems.append(Finding("neuron-driver-missing", "driver", title, evidence, fix, "warning"))
    else:
        driver = proc_text(root / "sys/module/neuron/version").strip() or "unknown"
        given = [chip for chip in chips if (root / f"dev/neuron{chip.number}").exists()]
        if host.computer.container and not given:
            title = f"{name} is there, but this container has not been given it"
            fix = "Start the container with --device=/dev/neuron0."
            problems.append(Finding("neuron-driver-outside", "driver", title, fix=fix, severity="warning"))
        chips = given or chips
    return replace(host, chips=chips, neuron_driver=driver, problems=problems)


def _described(chip: Chip, root: Path) -> Chip:
    """Adds the chip's cores and free memory. Cores are counted by folder, since only root may read core_count."""
    cores = list((root / _DRIVER_FOLDER / f"neuron{chip.number}").glob("neuron_core*"))
    # The file called "total" holds what is in use now.
    used = [proc_text(core / "stats/memory_usage/device_mem/total").strip() for core in cores]
    free = chip.memory_total - sum(map(int, used)) if used and all(map(str.isdigit, used)) else None
    return replace(chip, cores=len(cores) or chip.cores, memory_free=free)
