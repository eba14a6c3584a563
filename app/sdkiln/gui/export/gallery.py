"""The models that were found on this machine, with their previews."""

from PySide6.QtCore import QRect, QSize, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QStackedWidget, QWidget

from sdkiln.gui.dialogs import Dialog, folder_path
from sdkiln.gui.painting import line_height, paint_choice, paint_cover, paint_line
from sdkiln.gui.pictures import Thumbnails
from sdkiln.gui.rows import ItemList, ItemLook
from sdkiln.gui.theme import font
from sdkiln.gui.widgets import EmptyState, Line, button, row, search_box
from sdkiln.library.found_models import FoundModel, search_models
from sdkiln_backends.protocol.units import bytes_text

_WIDTH, _PICTURE_HEIGHT, _GAP = 156, 168, 10
_WHERE = "From ComfyUI, A1111, Forge, Stability Matrix and the Hugging Face cache. They are only ever read."


class ModelGrid(ItemList[FoundModel]):
    def __init__(self) -> None:
        super().__init__("Models", QSize(_WIDTH, _PICTURE_HEIGHT + 2 * line_height() + 20 + _GAP), grid=True)
        self._thumbnails = Thumbnails(self.viewport(), _WIDTH + 30)

    def describe(self, item: FoundModel) -> str:
        return f"{item.name}, {_origin(item)}\n{item.path}"

    def paint_item(self, painter: QPainter, place: QRect, item: FoundModel, look: ItemLook) -> None:
        place = place.adjusted(0, 0, -_GAP, -_GAP)
        paint_choice(painter, place, False, look.hovered or look.selected, look.focused)
        picture = QRect(place.x() + 5, place.y() + 5, place.width() - 10, _PICTURE_HEIGHT)
        paint_cover(painter, picture, self._thumbnails.get(item.preview), "file")
        line = QRect(place.x() + 10, picture.bottom() + 7, place.width() - 20, line_height())
        paint_line(painter, line, item.name, face=font(bold=True))
        paint_line(painter, line.translated(0, line.height()), _origin(item), "muted", font(0.9))


class Gallery(Dialog):
    chosen = Signal(object)
    folder_added = Signal(object)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Your models", _WHERE)
        self._models: list[FoundModel] | None = None
        self.search, self.count, self.grid = (
            search_box("Search by name, program or folder"),
            Line(tone="muted"),
            ModelGrid(),
        )
        self.search.setFixedWidth(320)
        self.empty, self._states = EmptyState("search", "Looking for models…", ""), QStackedWidget()
        self._states.addWidget(self.empty)
        self._states.addWidget(self.grid)
        self.body.addWidget(row(self.search, self.count, stretched=1, spacing=12))
        self.body.addWidget(self._states, 1)
        self.add_buttons(button("Add a folder…", self._add_folder, icon="plus"), button("Close", self.reject))
        self.resize(QSize(900, 660).boundedTo(parent.window().size() - QSize(40, 30)))
        self.search.textChanged.connect(self._show)
        self.search.returnPressed.connect(lambda: self._choose(self.grid.items[0]) if self.grid.items else None)
        self.grid.chosen.connect(self._choose)

    def show_models(self, models: list[FoundModel] | None) -> None:
        self._models = models
        self._show()

    def _show(self) -> None:
        if self._models is None:
            return
        shown = search_models(self._models, self.search.text())
        self.grid.show_items(shown)
        self.count.say(f"{len(shown):,} of {len(self._models):,}" if self._models else "")
        self.empty.title.say("No model matches" if self._models else "No models were found")
        self.empty.text.say("" if self._models else "Add the folder that holds your checkpoints, or the program's own.")
        self._states.setCurrentWidget(self.grid if shown else self.empty)

    def _choose(self, model: FoundModel) -> None:
        self.chosen.emit(model)
        self.accept()

    def _add_folder(self) -> None:
        if folder := folder_path(self, "Choose a folder of checkpoints"):
            self.folder_added.emit(folder)


def _origin(model: FoundModel) -> str:
    return f"{bytes_text(model.bytes)} · {model.source}" if model.bytes else model.source
