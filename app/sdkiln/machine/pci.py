"""The accelerators on the PCI bus, which are there whether or not their driver is."""

import contextlib
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from sdkiln.system.usage import proc_text

NVIDIA, AMAZON = 0x10DE, 0x1D0F
_DISPLAY_CLASS = "0x03"  # a card also has an audio function, and sometimes a USB one


@dataclass(frozen=True)
class PciDevice:
    address: str
    vendor: int
    device: int
    driver: str | None = None


def pci_devices(root: Path) -> list[PciDevice]:
    devices = _from_registry()
    for folder in sorted((root / "sys/bus/pci/devices").glob("*")):
        with contextlib.suppress(ValueError):
            vendor = int(proc_text(folder / "vendor"), 16)
            if vendor == AMAZON or (vendor == NVIDIA and _is_display(folder)):
                driver = (folder / "driver").resolve().name if (folder / "driver").is_symlink() else None
                devices.append(PciDevice(folder.name, vendor, int(proc_text(folder / "device"), 16), driver))
    return devices


def _is_display(folder: Path) -> bool:
    return (proc_text(folder / "class") or _DISPLAY_CLASS).startswith(_DISPLAY_CLASS)


def _from_registry() -> list[PciDevice]:
    """Lists NVIDIA cards on Windows. The registry keeps removed cards too, but those have no Control key."""
    devices: list[PciDevice] = []
    if sys.platform == "win32":
        import winreg

        def children(path: str) -> list[str]:
            with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                return [winreg.EnumKey(key, index) for index in range(winreg.QueryInfoKey(key)[0])]
            return []

        bus = r"SYSTEM\CurrentControlSet\Enum\PCI"
        for name in children(bus):
            if found := re.match(r"VEN_10DE&DEV_([0-9A-F]{4})", name):
                present = [
                    each for each in children(rf"{bus}\{name}") if "Control" in children(rf"{bus}\{name}\{each}")
                ]
                devices += [PciDevice(each, NVIDIA, int(found[1], 16)) for each in present]
    return devices
