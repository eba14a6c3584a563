"""Where an export is built: on which of the devices, where there are several."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from sdkiln.gui.background import Background
from sdkiln.gui.machine.knowledge import MachineKnowledge
from sdkiln.gui.machine.wording import device_choice
from sdkiln.gui.shell import Shell
from sdkiln.gui.widgets import Text, column, combo, row
from sdkiln.hardware.detect import with_device
from sdkiln.planning.survey import Survey, survey
from sdkiln_backends.protocol.findings import Finding


class PlaceBar(QWidget):
    changed = Signal()

    def __init__(self, shell: Shell, knowledge: MachineKnowledge) -> None:
        super().__init__()
        self._knowledge, self._surveying = knowledge, Background(self)
        self.survey: Survey | None = None
        self.device: str | None = None  # None is the default one
        self.problems: list[Finding] = []
        self.waiting_note = ""
        self.devices = combo("Device")
        self.devices.setFixedWidth(340)
        self._device_choice = row(Text("Device", tone="muted", wrap=False), self.devices, stretched=-1)
        self.setLayout(column(row(self._device_choice)))
        self.hide()
        self.devices.activated.connect(lambda: self.choose_device(self.devices.currentData()))
        knowledge.changed.connect(self._look)

    @property
    def environments(self) -> list[str]:
        known = self._knowledge.facts
        return [each.name for each in known.environments.environments if not each.problem] if known else []

    def choose_device(self, device: str | None) -> None:
        self.device = device
        self._look()

    def _look(self) -> None:
        device = self.device
        self._surveying.run(lambda: survey(with_device(self._knowledge.host(), device)), self._show, self._fail)

    def _show(self, found: Survey) -> None:
        self.survey, self.problems = found, []
        usable = [device for device in found.devices if device.usable]
        self.devices.clear()
        for device in usable:
            self.devices.addItem(device_choice(device), device.uuid or device.number)
        self.devices.setCurrentIndex(next((index for index, each in enumerate(usable) if each.chosen), 0))
        self.setVisible(len(usable) > 1)
        self.changed.emit()

    def _fail(self, finding: Finding) -> None:
        if self.device:  # the card has gone
            self.choose_device(None)
            return
        self.survey, self.problems, self.waiting_note = None, [finding], "The machine could not be looked at."
        self.changed.emit()
