"""Model, size, target, and one button."""

from pathlib import Path
from typing import get_args

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QFormLayout, QWidget

from sdkiln.actions import start_export
from sdkiln.gui.background import Background
from sdkiln.gui.limit_fields import LimitFields
from sdkiln.gui.widgets import FindingList, Text, button, column, line_edit, row, scrolling
from sdkiln.hardware.detect import detect_host
from sdkiln.jobs.job import Job
from sdkiln.models.inspection import Inspection, inspect_model
from sdkiln.models.opening import PRACTICE
from sdkiln.planning.plan import ExportOptions
from sdkiln.planning.sizes import parse_sizes, usual_sizes
from sdkiln.planning.targets import TargetOption, target_options
from sdkiln.system.paths import typed_path
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.model import Precision

_TYPING_PAUSE_MS = 600


class ExportForm(QWidget):
    started = Signal(Job)

    def __init__(self) -> None:
        super().__init__()
        self._inspecting, self._detecting, self._starting = Background(self), Background(self), Background(self)
        self._model_usable = self._submitting = False
        self._targets: list[TargetOption] = []
        self._offered_sizes: list[str] = []

        self.model = line_edit("Model", "Drop a file here, or type a Hugging Face id")
        self.model.setAcceptDrops(False)  # the window takes drops, and replaces the whole text
        self.model_note, self.model_findings = Text(), FindingList()
        choosers = row(
            button("File…", self._browse_file),
            button("Folder…", self._browse_folder),
            button("Practice model", lambda: self.set_model(PRACTICE)),
        )
        self.sizes, self.size_note = _combo("Size"), Text()
        self.sizes.setEditable(True)
        self.target, self.target_note = _combo("Target"), Text("Looking at this machine…", tone="muted")
        self.precision, self.vae_precision = _precision_combo("Precision"), _precision_combo("VAE precision")
        self.check = QCheckBox("Check the engines after building")
        self.check.setChecked(True)
        self.out = line_edit("Save in", "SD Kiln's own folder")
        self.limits = LimitFields()
        self.more = QCheckBox("More options")
        self.refusal = FindingList()
        self.export = button("Export", self._start, primary=True)

        fields = scrolling(
            _section("1  Model", self.model, choosers, self.model_note, self.model_findings),
            _section("2  Size", self.sizes, self.size_note),
            _section("3  Target", self.target, self.target_note),
            self.more,
            self._more_options(),
            spacing=14,
        )
        self.setLayout(layout := column(fields, self.refusal, self.export))
        layout.setContentsMargins(0, 12, 0, 0)

        self._typing = QTimer(self, singleShot=True, interval=_TYPING_PAUSE_MS)
        self._typing.timeout.connect(self._inspect)
        self.model.textChanged.connect(self._model_changed)
        self.sizes.currentTextChanged.connect(self._refresh)
        self.target.currentIndexChanged.connect(self._refresh)
        self.set_model(PRACTICE)
        self._detecting.run(lambda: target_options(detect_host()), self._show_targets, self._refuse)

    def set_model(self, text: str) -> None:
        self.model.setText(text)
        self._inspect()

    def _more_options(self) -> QWidget:
        options = QWidget(visible=False)
        form = QFormLayout(options)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow("Precision", self.precision)
        form.addRow("VAE precision", self.vae_precision)
        form.addRow("Save in", row(self.out, button("Choose…", self._browse_out), stretched=0))
        form.addRow(self.check)
        self.limits.add_to(form)
        self.more.toggled.connect(options.setVisible)
        return options

    def _browse_file(self) -> None:
        kinds = "Checkpoints (*.safetensors);;All files (*)"
        if chosen := QFileDialog.getOpenFileName(self, "Choose a checkpoint", filter=kinds)[0]:
            self.set_model(str(Path(chosen)))

    def _browse_folder(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, "Choose a diffusers folder"):
            self.set_model(str(Path(chosen)))

    def _browse_out(self) -> None:
        if chosen := QFileDialog.getExistingDirectory(self, "Choose where exports go"):
            self.out.setText(str(Path(chosen)))

    def _model_changed(self) -> None:
        self._inspecting.forget()
        self._model_usable = False
        self.model_note.say("Reading…", "muted")
        self.model_note.show()
        self.model_findings.show_findings([])
        self._refresh()
        self._typing.start()

    def _inspect(self) -> None:
        self._typing.stop()
        text = self.model.text()
        self._inspecting.run(lambda: inspect_model(text), self._show_model, self._refuse)

    def _show_model(self, found: Inspection) -> None:
        self._model_usable = found.usable
        self.model_note.say(f"{found.summary}.", "good")
        self.model_note.setVisible(found.usable and not found.practice)
        self.model_findings.show_findings(found.findings)
        if found.usable and found.family:
            sizes = list(map(str, usual_sizes(found.family, found.practice)))
            if sizes != self._offered_sizes:  # another model of the same family keeps the user's choice
                self._offered_sizes = sizes
                self.sizes.clear()
                self.sizes.addItems(sizes)
        self._refresh()

    def _show_targets(self, options: list[TargetOption]) -> None:
        self._targets = options
        for option in options:
            self.target.addItem(option.title, option.value)

    def _refresh(self) -> None:
        self.refusal.show_findings([])
        size_usable = self._explain_size()
        option = self._targets[self.target.currentIndex()] if self._targets else None
        if option:
            self.target_note.say(option.note, "muted" if option.usable else "error")
        ready = self._model_usable and size_usable and option is not None and option.usable
        self.export.setEnabled(ready and not self._submitting)

    def _explain_size(self) -> bool:
        try:
            if self._offered_sizes:
                parse_sizes([self.sizes.currentText()])
        except KilnError as error:
            self.size_note.say(str(error), "error")
            return False
        self.size_note.say("Width x height. Type your own, or several with commas.", "muted")
        return True

    def _start(self) -> None:
        model, limits = self.model.text(), self.limits.reader()
        options = ExportOptions(
            target=self.target.currentData(),
            sizes=[self.sizes.currentText()],
            precision=self.precision.currentData(),
            vae_precision=self.vae_precision.currentData(),
            check=self.check.isChecked(),
            out=typed_path(self.out.text()) if self.out.text().strip() else None,
        )
        self._submitting = True
        self._refresh()
        self._starting.run(
            lambda: start_export(model, options, limits(), detect_host(), one_of_several=True),
            self._queued,
            self._refuse,
        )

    def _queued(self, job: Job) -> None:
        self._submitting = False
        self._refresh()
        self.started.emit(job)

    def _refuse(self, finding: Finding) -> None:
        self._submitting = False
        self._refresh()
        self.refusal.show_findings([finding])


def _section(title: str, *widgets: QWidget) -> QWidget:
    section = QWidget()
    section.setLayout(column(Text(title, "heading"), *widgets, spacing=6))
    return section


def _combo(name: str) -> QComboBox:
    combo = QComboBox()
    combo.setAccessibleName(name)
    combo.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    return combo


def _precision_combo(name: str) -> QComboBox:
    combo = _combo(name)
    combo.addItem("Automatic", None)
    for precision in get_args(Precision):
        combo.addItem(precision, precision)
    return combo
