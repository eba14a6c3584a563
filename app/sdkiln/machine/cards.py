"""NVIDIA's cards by name, for when no driver is there to give one."""

from sdkiln.machine.pci import PciDevice
from sdkiln_backends.protocol.host import capability

_BY_PCI_ID = {
    0x1EB8: "T4",
    **dict.fromkeys((0x20B0, 0x20B1, 0x20F1), "A100 40 GB"),
    **dict.fromkeys((0x20B2, 0x20B5), "A100 80 GB"),
    0x2204: "RTX 3090",
    **dict.fromkeys((0x2503, 0x2504), "RTX 3060"),
    0x2236: "A10",
    0x2237: "A10G",
    0x2684: "RTX 4090",
    0x2704: "RTX 4080",
    0x2782: "RTX 4070 Ti",
    0x2786: "RTX 4070",
    **dict.fromkeys((0x2803, 0x2805), "RTX 4060 Ti"),
    0x2882: "RTX 4060",
    0x26B1: "RTX 6000 Ada",
    0x27B8: "L4",
    0x26B9: "L40S",
    **dict.fromkeys((0x2330, 0x2331), "H100"),
    0x2B85: "RTX 5090",
}
_GENERATIONS = {100: "Blackwell", 90: "Hopper", 89: "Ada", 80: "Ampere", 75: "Turing", 70: "Volta", 60: "Pascal"}


def card_name(card: PciDevice) -> str:
    return f"NVIDIA {_BY_PCI_ID.get(card.device, f'card 10de:{card.device:04x}')}"


def generation_name(architecture: str) -> str:
    return next((name for first, name in _GENERATIONS.items() if capability(architecture) >= first), "Maxwell or older")
