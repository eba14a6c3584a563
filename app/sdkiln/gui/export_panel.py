"""One export: its picture, the verdict of its check, and txt2img."""

import shutil
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QFileDialog, QHBoxLayout, QWidget

from sdkiln.actions import start_check, start_generate
from sdkiln.exports.checks import stored_check
from sdkiln.gui.background import Background
from sdkiln.gui.draw_form import DrawForm
from sdkiln.gui.limit_fields import LimitFields
from sdkiln.gui.widgets import FindingList, PictureView, Text, button, column, row, scrolling
from sdkiln.jobs.job import Job
from sdkiln.jobs.view import Result
from sdkiln.models.opening import PRACTICE_NOTE
from sdkiln.supervision.limits import Limits
from sdkiln_backends.protocol.check import Check, Picture
from sdkiln_backends.protocol.findings import Finding, KilnError, explain_exception
from sdkiln_backends.protocol.manifest import read_manifest

_VERDICTS = {
    "passed": ("Checked: the engines work", "good"),
    "failed": ("The check failed", "error"),
    "not-run": ("Built, but not run yet", "warning"),
}


class ExportPanel(QWidget):
    started = Signal(Job)

    def __init__(self, limits: LimitFields) -> None:
        super().__init__()
        self._limits = limits
        self._export = Path()
        self._shown: Picture | None = None
        self._starting = Background(self)
        self.verdict, self.reason, self.place = Text(kind="title"), Text(), Text(tone="muted")
        self.picture, self.caption = PictureView(), Text(tone="muted")
        self.findings, self.refusal, self.form = FindingList(), FindingList(), DrawForm()
        self.form.submitted.connect(self._draw)
        self.draw, self.check = button("Draw", self._draw), button("Check again", self._check)
        self._save = button("Save picture…", self._save_picture)
        self._picture_column = QWidget()
        self._picture_column.setLayout(left := column(self.picture, self.caption))
        left.setStretch(0, 1)
        details = scrolling(
            self.refusal, self.findings, Text("Try it", "heading"), self.form, row(self.draw, self._save), spacing=10
        )
        body = QHBoxLayout()
        body.setSpacing(18)
        body.addWidget(self._picture_column, 4)
        body.addWidget(details, 5)
        layout = column(self.verdict, self.reason)
        layout.addLayout(body, 1)
        layout.addWidget(row(self.place, self.check, button("Open folder", self._open_folder), stretched=0))
        self.setLayout(layout)

    def show_result(self, result: Result, findings: list[Finding]) -> None:
        """Raises KilnError or OSError if the export can no longer be read."""
        assert result.export
        manifest = read_manifest(result.export)
        if result.export != self._export:
            self.form.prepare(manifest)
        self._export = result.export
        check = result.check or stored_check(result.export) or Check("not-run", "It has not been checked.")
        self.verdict.say(*_VERDICTS[check.status])
        self.reason.say(check.reason)
        self.place.say(result.export.name)
        self.refusal.show_findings([])
        self.findings.show_findings([*findings, *check.findings, *([PRACTICE_NOTE] if manifest.model.practice else [])])
        self._shown = picture = result.picture or next(iter(check.pictures), None)
        self._picture_column.setVisible(picture is not None)
        self._save.setVisible(picture is not None)
        if picture:
            self.picture.show_file(picture.path)
            self.caption.say(f"“{picture.prompt[:200]}”\n{picture.facts}")

    def _draw(self) -> None:
        try:
            export, options = self._export, self.form.options()
        except KilnError as error:
            self._refuse(error.finding)
        else:
            self._start(lambda limits: start_generate(export, options, limits, None))

    def _check(self) -> None:
        export = self._export
        self._start(lambda limits: start_check(export, limits))

    def _start(self, action: Callable[[Limits], Job]) -> None:
        limits = self._limits.reader()
        self._starting.run(lambda: action(limits()), self.started.emit, self._refuse)

    def _refuse(self, finding: Finding) -> None:
        self.refusal.show_findings([finding])

    def _save_picture(self) -> None:
        dialog = QFileDialog(self, "Save the picture", filter="PNG pictures (*.png)", defaultSuffix="png")
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        if self._shown and dialog.exec():
            try:
                shutil.copyfile(self._shown.path, dialog.selectedFiles()[0])
            except OSError as error:
                self._refuse(explain_exception(error))

    def _open_folder(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(self._export))
