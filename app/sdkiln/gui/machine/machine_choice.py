"""Fills a combo box with this machine and the user's other machines."""

from PySide6.QtWidgets import QComboBox

from sdkiln.gui.machine.state import MachineState
from sdkiln.gui.widgets import refill_combo


def offer_machines(box: QComboBox, machine_state: MachineState) -> None:
    """Keeps the selection if that machine is still listed. An item's data is its address, or None for this one."""
    others = [(address, address) for address in machine_state.addresses]
    refill_combo(box, [("This machine", None), *others], box.currentData())
