"""Cards that each have a picture, a name and a few lines under it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from PySide6.QtCore import QPoint, QRect, QSize
from PySide6.QtGui import QPainter

from sdkiln.gui.painting import line_height, paint_choice, paint_cover, paint_line, paint_pill
from sdkiln.gui.pictures import Thumbnails
from sdkiln.gui.rows import ItemList, ItemLook
from sdkiln.gui.theme import font

Item = TypeVar("Item")
_GAP, _INSET = 12, 6


@dataclass(frozen=True)
class CardContent:
    picture: Path | None
    name: str
    details: list[str]
    pill: tuple[str, str] | None = None  # its text and its tone
    placeholder: str = "picture"


class PictureGrid(ItemList[Item]):
    def __init__(self, name: str, width: int, picture_height: int, details: int) -> None:
        super().__init__(name, QSize(width, picture_height + (1 + details) * line_height() + 22 + _GAP), grid=True)
        self._thumbnails, self._picture_height = Thumbnails(self.viewport(), width + 40), picture_height

    def content_of(self, item: Item) -> CardContent:
        raise NotImplementedError

    def paint_item(self, painter: QPainter, place: QRect, item: Item, look: ItemLook) -> None:
        place, card = place.adjusted(0, 0, -_GAP, -_GAP), self.content_of(item)
        paint_choice(painter, place, False, look.hovered or look.selected, look.focused)
        picture = QRect(place.x() + _INSET, place.y() + _INSET, place.width() - 2 * _INSET, self._picture_height)
        paint_cover(painter, picture, self._thumbnails.get(card.picture), card.placeholder)
        if card.pill:
            paint_pill(painter, picture.topLeft() + QPoint(7, 7), *card.pill)
        line = QRect(picture.x() + _INSET, picture.bottom() + 8, picture.width() - 2 * _INSET, line_height())
        paint_line(painter, line, card.name, face=font(bold=True))
        for number, text in enumerate(card.details, 1):
            paint_line(painter, line.translated(0, number * line.height()), text, "muted", font(0.9))
