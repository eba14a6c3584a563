"""The settings of one txt2img picture."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QDoubleSpinBox, QFormLayout, QSpinBox, QWidget

from sdkiln.gui.widgets import line_edit, row
from sdkiln.planning.running import MOST_GUIDANCE, MOST_STEPS, PictureOptions
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.manifest import Manifest
from sdkiln_backends.protocol.samplers import DEFAULT_STEPS, SAMPLERS


class DrawForm(QWidget):
    submitted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.prompt, self.negative = line_edit("Prompt", "What to draw"), line_edit("Avoid", "Optional")
        self.seed = line_edit("Seed", "Random")
        self.steps = QSpinBox(minimum=1, maximum=MOST_STEPS, value=DEFAULT_STEPS)
        self.guidance = QDoubleSpinBox(maximum=MOST_GUIDANCE, decimals=1, singleStep=0.5)
        self.sizes, self.sampler = QComboBox(), QComboBox()
        self.sampler.addItem("The model's own", None)
        for key, sampler in SAMPLERS.items():
            self.sampler.addItem(sampler.title, key)
        for name, widget in (("Steps", self.steps), ("Guidance", self.guidance), ("Sampler", self.sampler)):
            widget.setAccessibleName(name)
        self.sizes.setAccessibleName("Size")
        form = QFormLayout(self)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow("Prompt", self.prompt)
        form.addRow("Avoid", self.negative)
        form.addRow("Sampler, size", row(self.sampler, self.sizes, stretched=0))
        form.addRow("Steps, guidance", row(self.steps, self.guidance))
        form.addRow("Seed", self.seed)
        self.prompt.returnPressed.connect(self.submitted)

    def prepare(self, manifest: Manifest) -> None:
        self.prompt.setText(manifest.model.check_prompt)
        self.guidance.setValue(manifest.model.guidance)
        self.sizes.clear()
        self.sizes.addItems(list(map(str, manifest.sizes)))

    def options(self) -> PictureOptions:
        try:
            seed = int(self.seed.text()) if self.seed.text().strip() else None
        except ValueError:
            fix = "Give a whole number, or leave it empty."
            raise failure("argument-invalid", "configuration", "The seed is not a number", fix=fix) from None
        return PictureOptions(
            prompt=self.prompt.text(),
            negative_prompt=self.negative.text() or None,
            seed=seed,
            steps=self.steps.value(),
            guidance=self.guidance.value(),
            size=self.sizes.currentText(),
            sampler=self.sampler.currentData(),
        )
