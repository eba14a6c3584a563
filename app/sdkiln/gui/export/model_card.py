"""The card for choosing a model. It says at once what the model is, or what is wrong with it."""

import os
from pathlib import Path

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QFileDialog, QMenu, QWidget

from sdkiln.frontends.found_models import FoundModel, found_models, preview_of
from sdkiln.gui.background import Background
from sdkiln.gui.dialogs import folder_path
from sdkiln.gui.findings import with_field_names
from sdkiln.gui.gallery import Gallery
from sdkiln.gui.pictures import PictureView
from sdkiln.gui.shell import Shell
from sdkiln.gui.widgets import Button, Line, Pill, Text, button, card, column, line_edit, plain_tip, row, stack
from sdkiln.models.inspection import Inspection, inspect_model
from sdkiln.models.model_folders import add_model_folder, model_folders
from sdkiln.models.opening import PRACTICE
from sdkiln.system.paths import typed_path, unquoted
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.model import FAMILY_TITLES
from sdkiln_resources import ICON

_TYPING_PAUSE_MS = 500
_PRACTICE = "Built in and tiny: it draws coloured shapes, and shows the whole job in about a minute."


class ModelCard(QWidget):
    changed = Signal()
    files_chosen = Signal(object)

    def __init__(self, shell: Shell) -> None:
        super().__init__()
        self._shell, self._inspecting, self._looking = shell, Background(self), Background(self)
        self.text = ""
        self.others: list[str] = []  # further models, to be exported with the same choices
        self.inspection: Inspection | None = None
        self.found: list[FoundModel] | None = None
        self.gallery: Gallery | None = None
        self.preview = PictureView("Preview of the model", "file", cover=True)
        self.preview.setFixedSize(76, 100)
        self.name, self.family, self.note = Line(kind="large"), Pill(), Text(tone="muted")
        self.field = line_edit("Model", "Drop a checkpoint here, or paste a path or a Hugging Face id")
        self.field.setAcceptDrops(False)  # the window takes drops, and replaces the whole text
        self.mine = button("Your models", self.show_gallery, icon="grid")
        browse, menu = Button("Browse", "folder", "menu"), QMenu(self)
        menu.addAction("Checkpoint &files…", self.browse_file)
        menu.addAction("A &diffusers folder…", self._browse_folder)
        browse.setMenu(menu)
        self.practice = button("Practice model", lambda: self.choose(PRACTICE), look="quiet")
        choosers = row(self.field, self.mine, browse, self.practice, stretched=0)
        self.more = Pill(tone="info")
        texts = stack(row(self.name, self.family, self.more), self.note, spacing=2, top=True)
        body = row(self.preview, stack(texts, choosers, spacing=6), stretched=1, spacing=14)
        self.setLayout(column(card(body, margin=12)))
        self._typing = QTimer(self, singleShot=True, interval=_TYPING_PAUSE_MS)
        self._typing.timeout.connect(self._inspect)
        self.field.textEdited.connect(lambda: self._typed([]))
        self.field.returnPressed.connect(self._inspect)

    @property
    def usable(self) -> bool:
        return self.inspection is not None and self.inspection.usable

    @property
    def on_disk(self) -> bool:
        return self.text == PRACTICE or os.path.lexists(typed_path(self.text))

    def choose(self, text: str, *others: str) -> None:
        self.field.setText("" if text == PRACTICE else text.strip())
        self._typed(list(others))
        self._inspect()

    def browse_file(self) -> None:
        kinds = "Checkpoints (*.safetensors *.ckpt);;All files (*)"
        if chosen := QFileDialog.getOpenFileNames(self, "Choose checkpoints", self.field.text(), kinds)[0]:
            self.files_chosen.emit(list(map(Path, chosen)))

    def look_for_models(self, new_folder: Path | None = None) -> None:
        def look() -> list[FoundModel]:
            if new_folder:
                add_model_folder(new_folder)
            return found_models(model_folders())

        self._looking.run(look, self._show_found, self._shell.refused.emit)

    def show_gallery(self) -> None:
        self.gallery = gallery = Gallery(self)
        gallery.show_models(self.found)
        gallery.chosen.connect(lambda model: self.choose(str(model.path)))
        gallery.folder_added.connect(self.look_for_models)
        gallery.finished.connect(lambda: setattr(self, "gallery", None))
        gallery.open()
        self.look_for_models()  # for what was downloaded since the window opened

    def _browse_folder(self) -> None:
        if folder := folder_path(self, "Choose a diffusers folder"):
            self.choose(str(folder))

    def _show_found(self, models: list[FoundModel]) -> None:
        self.found = models
        self.mine.relabel(f"Your models ({len(models):,})" if models else "Your models")
        if self.gallery:
            self.gallery.show_models(models)

    def _typed(self, others: list[str]) -> None:
        self._inspecting.forget()
        self.others = others
        self.more.say(f"and {len(others)} more")
        self.more.setToolTip(plain_tip("\n".join(["Each gets the same choices:", *map(_short_name, others)])))
        self.more.setVisible(bool(others))
        self.text, self.inspection = self.field.text().strip() or PRACTICE, None
        self._say(_short_name(self.text), "Reading…", "muted", "")
        self.preview.show_file(None)
        self._typing.start()
        self.changed.emit()

    def _inspect(self) -> None:
        self._typing.stop()
        text = self.text
        self._inspecting.run(lambda: (inspect_model(text), preview_of(typed_path(text))), self._show, self._refuse)

    def _show(self, read: tuple[Inspection, Path | None]) -> None:
        found, preview = read
        self.inspection = found
        self.preview.show_file(ICON.with_name("practice.png") if found.practice else preview)
        if found.practice:
            self._say("The practice model", "Ready", "good", _PRACTICE)
        elif found.usable and found.family:
            self._say(_short_name(self.text), FAMILY_TITLES[found.family], "good", f"An {found.contents}.")
        else:
            self._refuse(found.findings[0])
        self.changed.emit()

    def _refuse(self, finding: Finding) -> None:
        note = "\n".join(filter(None, (finding.evidence, with_field_names(finding.fix))))
        self._say(finding.title, "Cannot be exported", "error", note)

    def _say(self, name: str, label: str, tone: str, note: str) -> None:
        self.name.say(name)
        self.family.say(label, tone)
        self.note.say(note)
        self.practice.setVisible(self.text != PRACTICE)


def _short_name(text: str) -> str:
    last = unquoted(text).replace("\\", "/").rstrip("/").rpartition("/")[2]
    return last.removesuffix(".safetensors").removesuffix(".ckpt").removeprefix("models--").replace("--", "/")
