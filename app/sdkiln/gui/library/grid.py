"""The exports as cards."""

from PySide6.QtCore import QPoint, QRect, QSize
from PySide6.QtGui import QPainter

from sdkiln.gui.painting import line_height, paint_choice, paint_cover, paint_line, paint_pill
from sdkiln.gui.pictures import Thumbnails
from sdkiln.gui.rows import ItemList, ItemLook
from sdkiln.gui.theme import font
from sdkiln.library.catalogue import STATUS_TITLES, Entry, Status
from sdkiln_backends.protocol.units import bytes_text

STATUS_TONES: dict[Status, str] = {"checked": "good", "not-run": "info", "failed": "error", "stale": "warning"}
_WIDTH, _PICTURE_HEIGHT, _GAP = 196, 196, 12


class ExportGrid(ItemList[Entry]):
    def __init__(self) -> None:
        super().__init__("Exports", QSize(_WIDTH, _PICTURE_HEIGHT + 3 * line_height() + 22 + _GAP), grid=True)
        self._thumbnails = Thumbnails(self.viewport(), _WIDTH + 40)

    def identify(self, item: Entry) -> object:
        return item.export

    def describe(self, item: Entry) -> str:
        return f"{item.model}: {facts_text(item)}.\n{STATUS_TITLES[item.status]}. {item.reason}"

    def paint_item(self, painter: QPainter, place: QRect, item: Entry, look: ItemLook) -> None:
        place = place.adjusted(0, 0, -_GAP, -_GAP)
        paint_choice(painter, place, False, look.hovered or look.selected, look.focused)
        picture = QRect(place.x() + 6, place.y() + 6, place.width() - 12, _PICTURE_HEIGHT)
        paint_cover(painter, picture, self._thumbnails.get(item.picture))
        paint_pill(painter, picture.topLeft() + QPoint(7, 7), STATUS_TITLES[item.status], STATUS_TONES[item.status])
        line = QRect(place.x() + 12, picture.bottom() + 8, place.width() - 24, line_height())
        paint_line(painter, line, item.model, face=font(bold=True))
        details = ([item.family, ", ".join(item.sizes)], [item.target, bytes_text(item.bytes) if item.bytes else ""])
        for number, parts in enumerate(details, 1):
            text = " · ".join(filter(None, parts))
            paint_line(painter, line.translated(0, number * line.height()), text, "muted", font(0.9))


def facts_text(entry: Entry) -> str:
    facts = (entry.family, ", ".join(entry.sizes), entry.target, bytes_text(entry.bytes) if entry.bytes else "")
    return "  ·  ".join(filter(None, facts))
