"""Lets the user choose one of their ComfyUI installs."""

from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from sdkiln.frontends.comfyui import ComfyUI, comfyui_installs, find_comfyui
from sdkiln.gui.background import Background
from sdkiln.gui.dialogs import folder_path
from sdkiln.gui.findings import FindingList
from sdkiln.gui.widgets import Text, button, column, combo, refill_combo, row
from sdkiln.models.model_folders import add_model_folder


class ComfyUIChoice(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._looking, self.installs, self.refusal = Background(self), combo("ComfyUI"), FindingList()
        self.installs.setPlaceholderText("Looking for it…")
        name, browse = Text("ComfyUI", tone="muted", wrap=False), button("Choose…", self._browse)
        self.setLayout(column(row(name, self.installs, browse, stretched=1), self.refusal))
        self.installs.activated.connect(self.changed)

    @property
    def chosen(self) -> Path | None:
        return Path(folder) if (folder := self.installs.currentData()) else None

    def look(self) -> None:
        self._looking.run(comfyui_installs, lambda found: self._offer(found, self.chosen), self.refusal.refuse)

    def choose(self, folder: Path) -> None:
        def find() -> tuple[list[ComfyUI], Path]:
            named = find_comfyui(folder)
            if named not in comfyui_installs():
                add_model_folder(named.folder)  # so that it is found from now on, with its checkpoints
            return comfyui_installs(), named.folder

        self._looking.run(find, lambda found: self._offer(*found), self.refusal.refuse)

    def _offer(self, found: list[ComfyUI], wanted: Path | None) -> None:
        self.refusal.clear()
        self.installs.setPlaceholderText("None was found")
        refill_combo(self.installs, [(each.title, str(each.folder)) for each in found], str(wanted))
        self.changed.emit()

    def _browse(self) -> None:
        if folder := folder_path(self, "Choose ComfyUI's folder", self.chosen):
            self.choose(folder)
