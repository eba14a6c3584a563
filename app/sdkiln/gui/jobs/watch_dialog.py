"""Asks for a command of the user's own to run under the watchdog."""

from pathlib import Path

from PySide6.QtWidgets import QWidget

from sdkiln.actions.jobs import start_watch
from sdkiln.gui.dialogs import JobDialog
from sdkiln.gui.findings import FindingList
from sdkiln.gui.limit_fields import LimitFields
from sdkiln.gui.shell import Shell
from sdkiln.gui.widgets import button, labelled, line_edit
from sdkiln.system.paths import typed_path
from sdkiln.system.processes import command_words
from sdkiln_backends.protocol.findings import Finding

_PURPOSE = "Runs your own build script with SD Kiln's watchdog and memory guard. No shell is used."


class WatchDialog(JobDialog):
    def __init__(self, parent: QWidget, shell: Shell) -> None:
        super().__init__(parent, shell, "Watch a command", _PURPOSE)
        self.setMinimumWidth(620)
        self.command, self.folder = line_edit("Command", "python build.py"), line_edit("In folder", "Your home folder")
        self.limits, self.refusal = LimitFields(), FindingList()
        self.start = button("Start", self._start, primary=True)
        for widget in (labelled(self.command), labelled(self.folder), self.limits, self.refusal):
            self.body.addWidget(widget)
        self.add_buttons(button("Cancel", self.reject), self.start)
        self.open()

    def _start(self) -> None:
        try:
            words = command_words(self.command.text())
        except ValueError as error:
            title = "The command cannot be read"
            self._refuse(Finding("usage", "configuration", title, f"{error}.", "Check its quotes."))
            return
        folder, limits = typed_path(self.folder.text().strip() or Path.home()), self.limits.reader()
        self.start.setEnabled(False)
        self._working.run(lambda: start_watch(words, folder, limits(), merged=True), self._started, self._refuse)

    def _refuse(self, finding: Finding) -> None:
        self.start.setEnabled(True)
        self.refusal.refuse(finding)
