"""This machine, or one of the user's others."""

from PySide6.QtWidgets import QComboBox

from sdkiln.gui.machine.state import MachineState


def offer_machines(box: QComboBox, machine_state: MachineState) -> None:
    """Keeps the choice, if that machine is still there. The data is an address, or None for this machine."""
    chosen = box.currentData()
    box.clear()
    box.addItem("This machine", None)
    for address in machine_state.addresses:
        box.addItem(address, address)
    box.setCurrentIndex(max(0, box.findData(chosen)))
