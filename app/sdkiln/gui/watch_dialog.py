"""Asks for a command of the user's own to run under the watchdog."""

from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDialog, QFormLayout, QWidget

from sdkiln.actions import start_watch
from sdkiln.gui.background import Background
from sdkiln.gui.limit_fields import LimitFields
from sdkiln.gui.widgets import FindingList, Text, button, line_edit, row
from sdkiln.jobs.job import Job
from sdkiln.system.paths import typed_path
from sdkiln.system.processes import command_words
from sdkiln_backends.protocol.findings import Finding


class WatchDialog(QDialog):
    started = Signal(Job)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Watch a command")
        self.setMinimumWidth(520)
        self._starting = Background(self)
        self.command, self.folder = line_edit("Command", "python build.py"), line_edit("In folder", str(Path.home()))
        self.limits, self.refusal = LimitFields(), FindingList()
        self.start = button("Start", self._start)
        self.start.setDefault(True)
        form = QFormLayout(self)
        form.addRow(Text("Runs your own build script with SD Kiln's watchdog and memory guard. No shell is used."))
        form.addRow("Command", self.command)
        form.addRow("In folder", self.folder)
        self.limits.add_to(form)
        form.addRow(self.refusal)
        form.addRow(row(self.start, button("Cancel", self.reject)))

    def _start(self) -> None:
        try:
            words = command_words(self.command.text())
        except ValueError as error:
            self._refuse(
                Finding("usage", "configuration", "The command cannot be read", f"{error}.", "Check its quotes.")
            )
            return
        folder, limits = typed_path(self.folder.text().strip() or Path.home()), self.limits.reader()
        self.start.setEnabled(False)
        self._starting.run(lambda: start_watch(words, folder, limits(), merged=True), self._began, self._refuse)

    def _began(self, job: Job) -> None:
        self.started.emit(job)
        self.accept()

    def _refuse(self, finding: Finding) -> None:
        self.start.setEnabled(True)
        self.refusal.show_findings([finding])
