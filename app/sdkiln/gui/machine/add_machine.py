"""Asks for another machine, and starts the job that sets SD Kiln up there."""

from PySide6.QtWidgets import QWidget

from sdkiln.actions.machines import start_add_machine
from sdkiln.gui.dialogs import JobDialog
from sdkiln.gui.findings import FindingList
from sdkiln.gui.shell import Shell
from sdkiln.gui.widgets import button, labelled, labelled_row, line_edit
from sdkiln.jobs.supervision.limits import Limits
from sdkiln.remote.machines import parse_machine

_HOW = (
    "SD Kiln reaches it with your own ssh, so your keys, config and jump hosts apply, and no password is stored. "
    "It installs itself in your home folder there."
)


class AddMachine(JobDialog):
    def __init__(self, parent: QWidget, shell: Shell, address: str = "") -> None:
        super().__init__(parent, shell, "Add a machine", _HOW)
        self.setMinimumWidth(600)
        self.address = line_edit("Its address, or the ssh command that reaches it", "ubuntu@my-server")
        self.address.setText(address)
        self.home = line_edit("SD Kiln's folder there", "The usual one")
        self.python = line_edit("Python there", "Found for you")
        self.refusal, self.add = FindingList(), button("Add", self._start, primary=True)
        for widget in (labelled(self.address), labelled_row(self.home, self.python, spacing=8), self.refusal):
            self.body.addWidget(widget)
        self.add_buttons(button("Cancel", self.reject), self.add)
        self.open()

    def _start(self) -> None:
        typed, home, python = (field.text().strip() for field in (self.address, self.home, self.python))
        self._working.run(
            lambda: start_add_machine(parse_machine(typed, home or None, python or None), Limits()),
            self._started,
            self.refusal.refuse,
        )
