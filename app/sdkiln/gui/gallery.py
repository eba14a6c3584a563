"""The models that were found on this machine, with their previews."""

from PySide6.QtCore import QSize, Signal
from PySide6.QtWidgets import QStackedWidget, QWidget

from sdkiln.frontends.found_models import FoundModel, search_models
from sdkiln.gui.dialogs import Dialog, folder_path
from sdkiln.gui.picture_grid import CardContent, PictureGrid
from sdkiln.gui.widgets import EmptyState, Line, button, row, search_box
from sdkiln_backends.protocol.units import bytes_text

_WHERE = "From ComfyUI, A1111, Forge, Stability Matrix and the Hugging Face cache. They are only ever read."


class ModelGrid(PictureGrid[FoundModel]):
    def __init__(self) -> None:
        super().__init__("Models", width=158, picture_height=168, details=1)

    def describe(self, item: FoundModel) -> str:
        return f"{item.name}, {_origin(item)}\n{item.path}"

    def content_of(self, item: FoundModel) -> CardContent:
        return CardContent(item.preview, item.name, [_origin(item)], placeholder="file")


class Gallery(Dialog):
    chosen = Signal(object)
    folder_added = Signal(object)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Your models", _WHERE)
        self._models: list[FoundModel] | None = None
        self.search = search_box("Search by name, program or folder")
        self.count, self.grid = Line(tone="muted"), ModelGrid()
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
