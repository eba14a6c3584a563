"""The options that most people never need, folded away."""

from dataclasses import replace
from typing import get_args

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QWidget

from sdkiln.build.options import ExportOptions
from sdkiln.gui.dialogs import folder_path
from sdkiln.gui.limit_fields import LimitFields
from sdkiln.gui.widgets import button, card, column, combo, labelled, line_edit, row
from sdkiln.system.paths import typed_path, unquoted
from sdkiln_backends.protocol.model import Precision

_TITLE = "Advanced options"


class Advanced(QWidget):
    changed = Signal()
    unfolded = Signal()

    def __init__(self) -> None:
        super().__init__()
        precisions: dict[str, object] = {"Automatic": None, **{name: name for name in get_args(Precision)}}
        self.precision, self.vae_precision = combo("Precision", precisions), combo("VAE precision", precisions)
        self.environment = combo("Environment", {"Automatic": None})
        self.out = line_edit("Save in", "SD Kiln's own folder")
        self.python = line_edit("Or a Python of your own, which is never changed", "The path of its python")
        self.check = QCheckBox("Check the engines against PyTorch")
        self.check.setChecked(True)
        self.force = QCheckBox("Start even if it is expected to fail")
        self.limits = LimitFields()
        self.toggle = button(_TITLE, lambda: self.unfold(self._fields.isHidden()), icon="closed", look="quiet")
        folder = labelled(row(self.out, button("Choose…", self._browse), stretched=0), "Save in")
        self._fields = card(
            row(*map(labelled, (self.precision, self.vae_precision, self.environment)), even=True, spacing=12),
            row(folder, labelled(self.python), even=True, spacing=12),
            self.limits,
            row(self.check, self.force, spacing=24),
            spacing=10,
        )
        self._fields.hide()
        self.setLayout(column(row(self.toggle), self._fields, spacing=4))
        self._texts = (self.out, self.python, self.limits.stall, self.limits.give_up, self.limits.memory)
        for signal in (
            *(box.currentIndexChanged for box in (self.precision, self.vae_precision, self.environment)),
            *(field.textChanged for field in self._texts),
            *(box.toggled for box in (self.check, self.force)),
        ):
            signal.connect(self._changed)

    def unfold(self, shown: bool) -> None:
        self._fields.setVisible(shown)
        self.toggle.relabel(self.toggle.accessibleName(), "open" if shown else "closed")
        if shown:
            self.unfolded.emit()

    def offer_environments(self, names: list[str]) -> None:
        box, chosen = self.environment, self.environment.currentData()
        if names != [box.itemData(index) for index in range(1, box.count())]:
            box.clear()
            for title, value in (("Automatic", None), *zip(names, names, strict=True)):
                box.addItem(title, value)
            box.setCurrentIndex(max(0, box.findData(chosen)))

    def added_to(self, options: ExportOptions) -> ExportOptions:
        return replace(
            options,
            precision=self.precision.currentData(),
            vae_precision=self.vae_precision.currentData(),
            check=self.check.isChecked(),
            out=typed_path(self.out.text()) if self.out.text().strip() else None,
            environment=self.environment.currentData(),
            python=unquoted(self.python.text()) or None,
            force=self.force.isChecked(),
        )

    def _changed(self) -> None:
        """The count shows while it is folded, so that no option acts unseen."""
        count = sum(box.currentIndex() > 0 for box in (self.precision, self.vae_precision, self.environment))
        count += sum(bool(field.text().strip()) for field in self._texts)
        count += self.force.isChecked() + (not self.check.isChecked())
        self.toggle.relabel(f"{_TITLE} ({count} set)" if count else _TITLE)
        self.changed.emit()

    def _browse(self) -> None:
        if folder := folder_path(self, "Choose where exports go"):
            self.out.setText(str(folder))
