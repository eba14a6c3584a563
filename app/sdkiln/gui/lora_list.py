"""A list of LoRAs, each with its strength and how much of it fits the model."""

from pathlib import Path

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QSlider, QWidget

from sdkiln.gui.background import Background
from sdkiln.gui.widgets import Glyph, Line, Text, button, card, column, plain_tip, row, stack, style_number
from sdkiln.models.adjustments import STRONGEST, Lora
from sdkiln.models.lora import layers_text, with_lora
from sdkiln.models.opening import find_as_stored
from sdkiln_backends.protocol.findings import Finding

_SLIDER_STEPS, _SLIDER_RANGE = 20, (-1, 2)  # steps for a strength of 1; the box beside it takes any other strength


class LoraRow(QWidget):
    changed = Signal()
    removed = Signal()

    def __init__(self, lora: Lora, narrow: bool) -> None:
        super().__init__()
        self.file, self._matching, self._narrow = Path(lora.file), Background(self), narrow
        name = self.file.stem
        self.glyph, self.note = Glyph("waiting"), Text(kind="small", tone="muted")
        self.strength = QDoubleSpinBox(minimum=-STRONGEST, maximum=STRONGEST, decimals=2, singleStep=1 / _SLIDER_STEPS)
        style_number(self.strength, f"Strength of {name}", width=62)
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setPageStep(_SLIDER_STEPS // 4)
        self.slider.setRange(*(end * _SLIDER_STEPS for end in _SLIDER_RANGE))
        self.slider.setAccessibleName(f"Slider for the strength of {name}")
        self.slider.setFixedWidth(96 if narrow else 180)
        self.slider.valueChanged.connect(lambda steps: self.strength.setValue(steps / _SLIDER_STEPS))
        self.strength.valueChanged.connect(self._strength_changed)
        self.strength.setValue(lora.strength)
        self._given = self.strength.value(), lora.strength
        remove = button("" if narrow else "Remove", self.removed.emit, icon="trash", look="quiet")
        remove.setAccessibleName(f"Remove {name}")
        controls = (self.slider, self.strength, remove)
        if narrow:
            content = [row(self.glyph, Line(name, "heading"), *controls, stretched=1, spacing=6), self.note]
        else:
            texts = stack(Line(name, "heading"), self.note, spacing=0)
            content = [row(self.glyph, texts, Text("Strength", "small", "muted", wrap=False), *controls, stretched=1)]
        self.setLayout(column(card(*content, spacing=2, margin=6 if narrow else 8)))

    @property
    def lora(self) -> Lora:
        rounded, exact = self._given  # the box shows two decimals
        return Lora(str(self.file), exact if self.strength.value() == rounded else self.strength.value())

    def _strength_changed(self, strength: float) -> None:
        with QSignalBlocker(self.slider):
            self.slider.setValue(round(strength * _SLIDER_STEPS))
        self.changed.emit()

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
        self.note.setVisible(tone == "error" or not self._narrow)
        self.glyph.setToolTip(plain_tip(text))


class LoraList(QWidget):
    changed = Signal()

    def __init__(self, narrow: bool = False) -> None:
        super().__init__()
        self._narrow = narrow
        self.rows: list[LoraRow] = []
        self._model: str | None = None
        self._column = column(spacing=6)
        self.setLayout(self._column)
        self.hide()

    @property
    def loras(self) -> list[Lora]:
        return [each.lora for each in self.rows]

    def replace_all(self, loras: list[Lora]) -> None:
        for each in list(self.rows):
            self._remove(each)
        for lora in loras:
            self.add(Path(lora.file), lora.strength)

    def add(self, file: Path, strength: float = 1) -> None:
        if any(each.file == file for each in self.rows):
            return
        self.rows.append(added := LoraRow(Lora(str(file), strength), self._narrow))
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
