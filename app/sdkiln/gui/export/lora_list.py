"""The LoRAs to bake in, each with its strength and how much of it fits the model."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDoubleSpinBox, QWidget

from sdkiln.gui.background import Background
from sdkiln.gui.widgets import Glyph, Line, Text, button, card, column, row, stack, style_number
from sdkiln.models.adjustments import STRONGEST, Lora
from sdkiln.models.lora import layers_text, with_lora
from sdkiln.models.opening import find_as_stored
from sdkiln_backends.protocol.findings import Finding


class LoraRow(QWidget):
    changed = Signal()
    removed = Signal()

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file, self._matching = file, Background(self)
        self.glyph, self.note = Glyph("waiting"), Text(kind="small", tone="muted")
        self.strength = QDoubleSpinBox(minimum=-STRONGEST, maximum=STRONGEST, value=1, decimals=2, singleStep=0.05)
        style_number(self.strength, f"Strength of {file.stem}", width=72)
        self.strength.valueChanged.connect(self.changed)
        remove = button("Remove", self.removed.emit, icon="trash", look="quiet")
        remove.setAccessibleName(f"Remove {file.stem}")
        texts = stack(Line(file.stem, "heading"), self.note, spacing=0)
        label = Text("Strength", "small", "muted", wrap=False)
        self.setLayout(column(card(row(self.glyph, texts, label, self.strength, remove, stretched=1), margin=8)))

    def match(self, model: str | None) -> None:
        self._matching.forget()
        self._say("waiting", "muted", "Matching its layers…" if model else "Waiting for a model.")
        if model:
            lora = Lora(str(self.file))
            self._matching.run(
                lambda: with_lora(find_as_stored(model)[1], lora).facts.loras[0].layers, self._show, self._refuse
            )

    def _show(self, layers: dict[str, int]) -> None:
        total = sum(layers.values())  # a LoRA that matches only in part is refused
        self._say("good", "good", f"{total} of {total} layers matched: {layers_text(layers)}.")

    def _refuse(self, finding: Finding) -> None:
        self._say("error", "error", f"{finding.title}.")

    def _say(self, icon: str, tone: str, text: str) -> None:
        self.glyph.change(icon, tone)
        self.note.say(text, "error" if tone == "error" else "muted")


class LoraList(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[LoraRow] = []
        self._model: str | None = None
        self._column = column(spacing=6)
        self.setLayout(self._column)
        self.hide()

    @property
    def loras(self) -> list[Lora]:
        return [Lora(str(each.file), each.strength.value()) for each in self.rows]

    def add(self, file: Path) -> None:
        if any(each.file == file for each in self.rows):
            return
        self.rows.append(added := LoraRow(file))
        added.changed.connect(self.changed)
        added.removed.connect(lambda: self._remove(added))
        added.match(self._model)
        self._column.addWidget(added)
        self.show()
        self.changed.emit()

    def match(self, model: str | None) -> None:
        """Matches every LoRA's layers against the model, which is None while no usable one is chosen."""
        self._model = model
        for each in self.rows:
            each.match(model)

    def _remove(self, gone: LoraRow) -> None:
        self.rows.remove(gone)
        gone.hide()
        gone.deleteLater()
        self.setVisible(bool(self.rows))
        self.changed.emit()
