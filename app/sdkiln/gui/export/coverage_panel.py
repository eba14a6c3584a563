"""Under the sizes: what else the engines serve."""

from dataclasses import replace

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QWidget

from sdkiln.build.options import ExportOptions
from sdkiln.gui.export.size_tiles import SizeTiles
from sdkiln.gui.widgets import button, card, column, combo, labelled, line_edit, row
from sdkiln_backends.protocol.shapes import CHUNK_ROOM, MOST_PROMPT_TOKENS
from sdkiln_backends.protocol.spec import features

_TITLE = "Range, batch and prompt length"
_LENGTHS: dict[str, object] = {
    "Automatic": None,
    **{f"{tokens} tokens": tokens for tokens in range(CHUNK_ROOM, MOST_PROMPT_TOKENS + 1, CHUNK_ROOM)},
}


class CoveragePanel(QWidget):
    changed = Signal()

    def __init__(self, sizes: SizeTiles) -> None:
        super().__init__()
        self._sizes = sizes
        self.favourite, self.tokens = combo("Fastest at"), combo("Longest prompt", _LENGTHS)
        self.size_range = line_edit("Also every size in this range", "As in 512x512-1024x1024")
        self.batches = line_edit("Pictures at once", "1, or as in 1-4")
        self.static = QCheckBox("One engine for each size and batch, which can be faster but takes longer to build")
        self.toggle = button(_TITLE, lambda: self.unfold(self._fields.isHidden()), icon="closed", look="quiet")
        fields = (self.favourite, self.size_range, self.batches, self.tokens)
        self._fields = card(row(*map(labelled, fields), even=True, spacing=12), self.static, spacing=10)
        self._fields.hide()
        self.features = {name: QCheckBox(f"Also build for {name}") for name in features()}
        self.setLayout(column(row(*self.features.values(), self.toggle, spacing=12), self._fields, spacing=4))
        texts = (self.size_range.textChanged, self.batches.textChanged)
        for signal in (
            *texts,
            self.tokens.currentIndexChanged,
            *(box.toggled for box in (self.static, *self.features.values())),
        ):
            signal.connect(self._changed)
        sizes.changed.connect(self._offer_favourites)
        self.favourite.activated.connect(lambda index: sizes.prefer(sizes.chosen[index]))

    @property
    def has_range(self) -> bool:
        return bool(self.size_range.text().strip())

    def unfold(self, shown: bool) -> None:
        self._fields.setVisible(shown)
        self.toggle.relabel(self.toggle.accessibleName(), "open" if shown else "closed")

    def added_to(self, options: ExportOptions) -> ExportOptions:
        size_range, batches = self.size_range.text().strip(), self.batches.text().strip()
        return replace(
            options,
            sizes=[*map(str, self._sizes.chosen), *filter(None, [size_range])],
            batches=[*filter(None, [batches])],
            tokens=self.tokens.currentData(),
            static=self.static.isChecked(),
            features=[name for name, box in self.features.items() if box.isChecked()],
        )

    def _offer_favourites(self) -> None:
        self.favourite.clear()
        self.favourite.addItems(list(map(str, self._sizes.chosen)))
        self.favourite.setEnabled(self.favourite.count() > 1)

    def _changed(self) -> None:
        count = self.has_range + bool(self.batches.text().strip())
        count += bool(self.tokens.currentData()) + self.static.isChecked()
        self.toggle.relabel(f"{_TITLE} ({count} set)" if count else _TITLE)
        self.changed.emit()
