"""The This machine page: hardware, environments, storage, and the user's other machines."""

from PySide6.QtWidgets import QTabWidget, QWidget

from sdkiln.actions.machines import start_selftest
from sdkiln.gui.background import Background
from sdkiln.gui.machine.environments import EnvironmentsView
from sdkiln.gui.machine.hardware import HardwareView
from sdkiln.gui.machine.knowledge import MachineKnowledge
from sdkiln.gui.machine.others import OtherMachines
from sdkiln.gui.machine.setting_up import offer_install
from sdkiln.gui.machine.storage import StorageView
from sdkiln.gui.shell import Shell
from sdkiln.gui.widgets import button, page_layout, scrolling
from sdkiln.planning.recipe import ExportOptions
from sdkiln.supervision.limits import Limits


class MachinePage(QWidget):
    """Only the part in sight is filled in."""

    def __init__(self, shell: Shell, knowledge: MachineKnowledge) -> None:
        super().__init__()
        self._shell, self._knowledge, self._starting = shell, knowledge, Background(self)
        self.hardware = HardwareView(lambda target: offer_install(self, shell, knowledge, target), self._selftest)
        self.environments, self.storage = EnvironmentsView(shell, knowledge), StorageView()
        self.others = OtherMachines(shell, knowledge)
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.tabBar().setAccessibleName("Parts of this machine")
        self._parts = {
            "Hardware": self.hardware,
            "Environments": self.environments,
            "Cache and folders": self.storage,
            "Other machines": self.others,
        }
        for title, part in self._parts.items():
            self.tabs.addTab(scrolling(part), title)
        again = button("Look again", knowledge.refresh, icon="retry", look="quiet")
        self.setLayout(layout := page_layout("This machine", "", again))
        layout.setSpacing(6)
        layout.addWidget(self.tabs, 1)
        self.tabs.currentChanged.connect(self._show)
        knowledge.changed.connect(self._show)

    def showEvent(self, event: object) -> None:
        self._show()

    def _show(self) -> None:
        facts, part = self._knowledge.facts, list(self._parts.values())[self.tabs.currentIndex()]
        if problem := self._knowledge.problem:
            self.hardware.findings.refuse(problem)
        if not (facts and self.isVisible()):
            return
        if part is self.hardware:
            self.hardware.show_survey(facts.survey)
        elif part is self.environments:
            self.environments.show_environments(facts.environments)
        elif part is self.storage:
            self.storage.show_volumes(facts.survey.volumes)
        else:
            self.others.show_machines(facts.machines)

    def _selftest(self, target: str) -> None:
        self._starting.run(
            lambda: start_selftest(ExportOptions(target), Limits(), self._knowledge.fresh_host()),
            self._shell.job_started.emit,
            self._shell.refused.emit,
        )
