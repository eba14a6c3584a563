"""A list or grid of painted items. Only those in sight cost anything, so it can hold thousands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from PySide6.QtCore import QAbstractListModel, QModelIndex, QPersistentModelIndex, QRect, QSize, Qt, Signal
from PySide6.QtGui import QPainter, QResizeEvent
from PySide6.QtWidgets import QAbstractItemView, QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from sdkiln.gui.widgets import plain_tip

Item = TypeVar("Item")
Index = QModelIndex | QPersistentModelIndex
NO_PARENT = QModelIndex()
_SCROLL_BAR_ROOM = 14


@dataclass(frozen=True)
class ItemLook:
    selected: bool
    hovered: bool
    focused: bool


class ItemList(QListView, Generic[Item]):
    """A subclass paints each item, and describes it for screen readers and the tooltip."""

    chosen = Signal(object)  # by a click, or Enter
    moved = Signal(object)  # the user moved the selection

    def __init__(self, name: str, item_size: QSize, grid: bool = False) -> None:
        super().__init__()
        self.items: Sequence[Item] = []
        self.item_size, self._least_width, self._grid, self._replacing = item_size, item_size.width(), grid, False
        self._model = _Model(self, lambda row: self.describe(self.items[row]))
        self.setAccessibleName(name)
        self.setModel(self._model)
        self.setItemDelegate(_Delegate(self))
        self.setUniformItemSizes(True)
        self.setMouseTracking(True)
        self.setVerticalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        if grid:
            self.setFlow(QListView.Flow.LeftToRight)
            self.setWrapping(True)
            self.setResizeMode(QListView.ResizeMode.Adjust)
            self.setLayoutMode(QListView.LayoutMode.Batched)
        self.clicked.connect(self._choose)

    def paint_item(self, painter: QPainter, place: QRect, item: Item, look: ItemLook) -> None:
        raise NotImplementedError

    def describe(self, item: Item) -> str:
        raise NotImplementedError

    def identify(self, item: Item) -> object:
        """Returns a key that stays the same when the item's contents change."""
        return item

    @property
    def current(self) -> Item | None:
        row = self.currentIndex().row()
        return self.items[row] if 0 <= row < len(self.items) else None

    def show_items(self, items: Sequence[Item]) -> None:
        """Replaces the items, keeping the selection and the scroll position."""
        before = self.current
        self.items, self._replacing = items, True
        self._model.resize(len(items))
        self._replacing = False
        if before is not None:
            self.select(self.identify(before))
        self.viewport().update()

    def select(self, identity: object) -> None:
        row = next((row for row, item in enumerate(self.items) if self.identify(item) == identity), -1)
        if row != self.currentIndex().row():
            self._replacing = True
            self.setCurrentIndex(self._model.index(row))
            self._replacing = False

    def currentChanged(self, current: Index, previous: Index) -> None:
        super().currentChanged(current, previous)
        if not self._replacing and self.current is not None:
            self.moved.emit(self.current)

    def keyPressEvent(self, event: Any) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space):
            self._choose()
        else:
            super().keyPressEvent(event)

    def resizeEvent(self, event: QResizeEvent) -> None:
        if self._grid:  # the columns share the whole width
            room = self.width() - _SCROLL_BAR_ROOM
            self.item_size = QSize(room // max(1, room // self._least_width), self.item_size.height())
            self.setGridSize(self.item_size)
        super().resizeEvent(event)

    def _choose(self) -> None:
        if self.current is not None:
            self.chosen.emit(self.current)


class _Model(QAbstractListModel):
    def __init__(self, view: QListView, describe: Callable[[int], str]) -> None:
        super().__init__(view)
        self._describe, self._count = describe, 0

    def resize(self, count: int) -> None:
        if count > self._count:
            self.beginInsertRows(NO_PARENT, self._count, count - 1)
            self._count = count
            self.endInsertRows()
        elif count < self._count:
            self.beginRemoveRows(NO_PARENT, count, self._count - 1)
            self._count = count
            self.endRemoveRows()

    def rowCount(self, parent: Index = NO_PARENT) -> int:
        return self._count

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role not in (Qt.ItemDataRole.AccessibleTextRole, Qt.ItemDataRole.ToolTipRole):
            return None
        try:
            words = self._describe(index.row())
        except IndexError:  # asked while its row is being removed
            return None
        return plain_tip(words) if role == Qt.ItemDataRole.ToolTipRole else words


class _Delegate(QStyledItemDelegate):
    def __init__(self, view: ItemList[Any]) -> None:
        super().__init__(view)
        self._view = view

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return self._view.item_size

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        state, flag = option.state, QStyle.StateFlag
        by_keyboard = bool(state & flag.State_HasFocus and state & flag.State_KeyboardFocusChange)
        look = ItemLook(bool(state & flag.State_Selected), bool(state & flag.State_MouseOver), by_keyboard)
        painter.save()
        self._view.paint_item(painter, option.rect, self._view.items[index.row()], look)
        painter.restore()
