"""The base class of the export page's panels that keep rarely needed fields folded away."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit, QWidget

from sdkiln.gui.widgets import button, card

Field = QCheckBox | QComboBox | QLineEdit


class FoldingPanel(QWidget):
    changed = Signal()
    unfolded = Signal()

    def _fold(self, title: str, rows: list[QWidget], counted: list[Field]) -> None:
        """Hides `rows` behind `toggle`, which says how many `counted` fields are set so that none acts unseen."""
        self._title, self._body = title, card(*rows, spacing=10)
        self._body.hide()
        self._defaults = {field: _value(field) for field in counted}
        self.toggle = button(title, lambda: self.unfold(self._body.isHidden()), icon="closed", look="quiet")
        for field in counted:
            if isinstance(field, QLineEdit):
                field.textChanged.connect(self._changed)
            elif isinstance(field, QComboBox):
                field.currentIndexChanged.connect(self._changed)
            else:
                field.toggled.connect(self._changed)

    def unfold(self, shown: bool) -> None:
        self._body.setVisible(shown)
        self.toggle.relabel(self.toggle.accessibleName(), "open" if shown else "closed")
        if shown:
            self.unfolded.emit()

    def reset(self) -> bool:
        """Puts every counted field back as it began. Returns whether any had been set."""
        changed = {field: default for field, default in self._defaults.items() if _value(field) != default}
        for field, default in changed.items():
            if isinstance(field, QLineEdit):
                field.setText(str(default))
            elif isinstance(field, QComboBox):
                field.setCurrentIndex(max(0, field.findData(default)))
            else:
                field.setChecked(bool(default))
        return bool(changed)

    def _changed(self) -> None:
        count = sum(_value(field) != default for field, default in self._defaults.items())
        self.toggle.relabel(f"{self._title} ({count} set)" if count else self._title)
        self.changed.emit()


def _value(field: Field) -> object:
    if isinstance(field, QLineEdit):
        return field.text().strip()
    return field.currentData() if isinstance(field, QComboBox) else field.isChecked()
