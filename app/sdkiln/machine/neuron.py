"""Inferentia and Trainium, from sysfs alone: AWS's own tools may call the cloud's metadata address."""

import contextlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from sdkiln.machine.libraries import find_library
from sdkiln.machine.pci import AMAZON, PciDevice
from sdkiln.system.usage import proc_text
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.host import Chip, GpuUser, Host
from sdkiln_backends.protocol.units import GIB, MIB

_INF1 = Chip("Inferentia", "inf1", 0, 4, 8 * GIB)
_BY_PCI_ID = {
    **dict.fromkeys(range(0x7064, 0x7068), _INF1),
    0x7164: Chip("Trainium", "trn1", 0, 2, 32 * GIB),
    0x7264: Chip("Inferentia2", "inf2", 0, 2, 32 * GIB),
    0x7364: Chip("Trainium2", "trn2", 0, 8, 96 * GIB),
}
_DRIVER_FOLDER = "sys/devices/virtual/neuron_device"
_RUNTIME = "libnrt.so.1"
_SURELY_HELD = 64 * MIB  # in use by a process that cannot be seen, as another user's or another container's
_OUR_WORKER = "sdkiln_backends/protocol/worker.py"


@dataclass(frozen=True)
class CoreMemory:
    used: int
    peak: int  # since the driver was loaded


def with_chips(host: Host, on_bus: list[PciDevice], root: Path) -> Host:
    host = replace(host, neuron_runtime=_runtime_release(root))  # a machine that only compiles needs it too
    if not (chips := [_described(chip, root) for chip in chips_among(on_bus)]):
        return host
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


def chips_among(on_bus: list[PciDevice]) -> list[Chip]:
    kinds = [_BY_PCI_ID[each.device] for each in on_bus if each.vendor == AMAZON and each.device in _BY_PCI_ID]
    return [replace(kind, number=number) for number, kind in enumerate(kinds)]


def core_memories(chip: Chip, root: Path) -> list[CoreMemory]:
    """The device memory of each of the chip's cores. Empty if the driver does not say."""
    found = []
    for core in _core_folders(chip, root):
        # The file called "total" holds what is in use now.
        used, peak = (proc_text(core / "stats/memory_usage/device_mem" / name).strip() for name in ("total", "peak"))
        if not used.isdigit():
            return []
        found.append(CoreMemory(int(used), int(peak if peak.isdigit() else used)))
    return found


def _core_folders(chip: Chip, root: Path) -> list[Path]:
    return sorted((root / _DRIVER_FOLDER / f"neuron{chip.number}").glob("neuron_core*"))


def _described(chip: Chip, root: Path) -> Chip:
    """Adds the chip's cores, memory and users. Cores are counted by folder, since only root may read core_count."""
    chip = replace(chip, cores=len(_core_folders(chip, root)) or chip.cores)
    if not (cores := core_memories(chip, root)):
        return chip
    used = sum(core.used for core in cores)
    chip = replace(chip, memory_free=chip.memory_total - used, memory_peak=sum(core.peak for core in cores))
    holders = _holders(chip, root) if used else []
    # A worker of ours gives the cores back before the next job's turn, and `sdkiln.load` may be called twice.
    others = [
        each for each in holders if _OUR_WORKER not in proc_text(each / "cmdline") and each.name != str(os.getpid())
    ]
    users = [GpuUser(int(each.name), proc_text(each / "comm").strip() or None, None) for each in others]
    return replace(chip, users=users, held=bool(others) or (not holders and used >= _SURELY_HELD))


def _holders(chip: Chip, root: Path) -> list[Path]:
    """The folders in /proc of the processes that have the chip open, as far as this user may look."""
    found = []
    for process in root.glob("proc/[0-9]*"):
        with contextlib.suppress(OSError):
            if any(_leads_to(file, f"/dev/neuron{chip.number}") for file in (process / "fd").iterdir()):
                found.append(process)
    return found


def _leads_to(file: Path, device: str) -> bool:
    """Whether the descriptor holds the device. The driver takes one that is open only for writing as an onlooker's."""
    with contextlib.suppress(OSError):
        if str(file.readlink()) == device:
            flags = re.search(r"flags:\s*([0-7]+)", proc_text(file.parent.parent / "fdinfo" / file.name))
            return not (flags and int(flags[1], 8) & os.O_WRONLY)
    return False


def _runtime_release(root: Path) -> str | None:
    """The release of the runtime library, which is in the name of the file that its link leads to."""
    if not (library := find_library(_RUNTIME, root)):
        return None
    release = re.search(r"\.so\.(\d+\.[\d.]+)", library.resolve().name)
    return release[1] if release else "unknown"
