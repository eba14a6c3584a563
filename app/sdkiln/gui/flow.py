"""A layout that wraps its items like words."""

from PySide6.QtCore import QRect, QSize
from PySide6.QtWidgets import QLayout, QLayoutItem, QWidget

_GAP = 10


class Flow(QLayout):
    """With `columns`, the items share the width in that many equal columns, and a row's are equally high."""

    def __init__(self, parent: QWidget, columns: int = 0) -> None:
        super().__init__(parent)
        self._items: list[QLayoutItem] = []
        self._columns = columns
        self.setContentsMargins(0, 0, 0, 0)

    def addItem(self, item: QLayoutItem) -> None:
        self._items.append(item)

    def count(self) -> int:
        return len(self._items)

    def itemAt(self, index: int) -> QLayoutItem | None:
        return self._items[index] if 0 <= index < len(self._items) else None

    def takeAt(self, index: int) -> QLayoutItem | None:
        return self._items.pop(index) if 0 <= index < len(self._items) else None

    def hasHeightForWidth(self) -> bool:
        return True

    def heightForWidth(self, width: int) -> int:
        return max((place.bottom() + 1 for place in self._places(width)), default=0)

    def sizeHint(self) -> QSize:
        return QSize(0, 0)

    def setGeometry(self, room: QRect) -> None:
        super().setGeometry(room)
        for item, place in zip(self._items, self._places(room.width()), strict=True):
            item.setGeometry(place.translated(room.topLeft()))

    def _places(self, width: int) -> list[QRect]:
        rows: list[list[QRect]] = [[]]
        for item in self._items:
            wide = (width + _GAP) // self._columns - _GAP if self._columns else item.sizeHint().width()
            high = item.heightForWidth(wide) if item.hasHeightForWidth() else item.sizeHint().height()
            left = rows[-1][-1].right() + 1 + _GAP if rows[-1] else 0
            if left and left + wide > width:
                rows.append([])
                left = 0
            rows[-1].append(QRect(left, 0, wide, high))
        places, top = [], 0
        for row in rows:
            high = max((place.height() for place in row), default=0)
            places += [QRect(place.x(), top, place.width(), high) for place in row]
            top += high + _GAP
        return places
