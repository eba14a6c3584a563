"""This machine, or one of the user's others."""

from PySide6.QtWidgets import QComboBox

from sdkiln.gui.machine.state import MachineState
from sdkiln.gui.widgets import refill_combo


def offer_machines(box: QComboBox, machine_state: MachineState) -> None:
    """Keeps the choice, if that machine is still there. The data is an address, or None for this machine."""
    others = [(address, address) for address in machine_state.addresses]
    refill_combo(box, [("This machine", None), *others], box.currentData())
