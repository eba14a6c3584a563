"""A job's log: searchable, with known-harmless warnings dimmed, and as quick with a million lines as with ten."""

import functools
from collections.abc import Mapping
from pathlib import Path

from PySide6.QtCore import QAbstractListModel, QRect, Qt
from PySide6.QtGui import QFontMetrics, QGuiApplication, QKeyEvent, QKeySequence, QPainter, QResizeEvent
from PySide6.QtWidgets import (
    QAbstractItemView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
    QWidget,
)

from sdkiln.gui.background import Poller
from sdkiln.gui.painting import LEFT
from sdkiln.gui.rows import NO_PARENT, Index
from sdkiln.gui.shell import reveal
from sdkiln.gui.theme import colour, fixed_font
from sdkiln.gui.widgets import Line, button, column, row, search_box
from sdkiln.jobs.log_text import HEADING, LogReader, LogSearch, LogText
from sdkiln.support.diagnosis.harmless import is_harmless

_REFRESH_MS = 500
_MOST_COPIED = 10_000
_INDENT = 10


class LogView(QWidget):
    """The log and its search box. It reads the files only while it is visible."""

    def __init__(self) -> None:
        super().__init__()
        self.search, self.count, self.lines = search_box("Search the log"), Line(tone="muted"), LogLines()
        self.search.setFixedWidth(260)
        self.search.textChanged.connect(self._search_changed)
        self._folder, self._reader = Path(), LogReader(Path())
        self._titles: Mapping[str, str] = {}
        self._in_sight = False
        self._search, self._polling = LogSearch(""), Poller(self, _REFRESH_MS)
        folder = button("Show the files", lambda: reveal(self._folder), icon="folder", look="quiet")
        self.setLayout(column(row(self.search, self.count, folder, stretched=1), self.lines))

    def show_folder(self, folder: Path) -> None:
        self._folder, self._reader, self._titles = folder, LogReader(folder), {}
        self.lines.show_text(LogText(), "")
        self.count.say("Reading…")
        self._polling.start(functools.partial(self._read, self._reader), self._show)

    def name_steps(self, titles: Mapping[str, str]) -> None:
        self._titles = titles

    def showEvent(self, event: object) -> None:
        self._in_sight = True
        self._polling.poll_now()

    def hideEvent(self, event: object) -> None:
        self._in_sight = False

    def stop(self) -> None:
        self._polling.stop()

    def _search_changed(self) -> None:
        self._search = LogSearch(self.search.text().strip())
        self._polling.poll_now()

    def _read(self, reader: LogReader) -> tuple[LogText, LogText, str] | None:
        if not self._in_sight:
            return None
        is_harmless("")  # its rules load on first use, which must not be in a paint
        whole, search = reader.read(self._titles), self._search
        return whole, search.within(whole) if search.text else whole, search.text

    def _show(self, read: tuple[LogText, LogText, str] | None) -> None:
        if read:
            whole, shown, wanted = read
            self.lines.show_text(shown, wanted)
            total = f"{len(whole):,} lines. Dimmed ones are known to be harmless." if whole else "Nothing was printed."
            self.count.say(f"{len(shown):,} of {len(whole):,} lines match." if wanted else total)


class LogLines(QTableView):
    """A table, because only that view lays out a million rows without visiting them."""

    def __init__(self) -> None:
        super().__init__()
        self.text, self.wanted = LogText(), ""
        self._model, self._widest = _Model(self), 0
        self.setAccessibleName("Log")
        self.setFont(fixed_font())
        self.setModel(self._model)
        self.setItemDelegate(_Delegate(self))
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.setSelectionMode(QAbstractItemView.SelectionMode.ContiguousSelection)
        self.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
        for header in (self.horizontalHeader(), self.verticalHeader()):
            header.hide()
            header.setMinimumSectionSize(1)
        self.verticalHeader().setDefaultSectionSize(QFontMetrics(fixed_font()).height() + 3)
        self.verticalScrollBar().valueChanged.connect(self._widen)

    def show_text(self, text: LogText, wanted: str) -> None:
        if text is self.text:
            return
        bar = self.verticalScrollBar()
        following = bar.value() >= bar.maximum() or wanted != self.wanted
        self._model.change(text, grown=wanted == self.wanted and len(text) >= len(self.text))
        self.text, self.wanted = text, wanted
        self.updateGeometries()
        if following:
            bar.setValue(0 if wanted else bar.maximum())
        self._widen()
        self.viewport().update()

    def tone_of(self, number: int) -> str:
        return _tone(self.text.line(number))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.StandardKey.Copy):
            self.copy()
        else:
            super().keyPressEvent(event)

    def copy(self) -> None:
        selection = self.selectionModel().selection()
        if not selection.isEmpty():
            numbers = range(selection.first().top(), selection.last().bottom() + 1)[-_MOST_COPIED:]
            QGuiApplication.clipboard().setText("\n".join(map(self.text.line, numbers)))

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._widen()

    def _widen(self) -> None:
        """Widens the column to fit the longest line seen so far."""
        first = max(0, self.rowAt(0))
        count = self.viewport().height() // self.verticalHeader().defaultSectionSize() + 1
        longest = max(map(len, map(self.text.line, range(first, min(len(self.text), first + count)))), default=0)
        self._widest = max(self._widest, longest) if self.text else 0
        needed = self._widest * QFontMetrics(fixed_font()).horizontalAdvance("m") + 2 * _INDENT
        self.setColumnWidth(0, max(self.viewport().width(), needed))


class _Model(QAbstractListModel):
    def __init__(self, view: LogLines) -> None:
        super().__init__(view)
        self._text = LogText()

    def change(self, text: LogText, grown: bool) -> None:
        if not grown:
            self.beginResetModel()
            self._text = text
            self.endResetModel()
        elif len(text) > len(self._text):
            self.beginInsertRows(NO_PARENT, len(self._text), len(text) - 1)
            self._text = text
            self.endInsertRows()
        self._text = text

    def rowCount(self, parent: Index = NO_PARENT) -> int:
        return len(self._text)

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        return self._text.line(index.row()) if role == Qt.ItemDataRole.AccessibleTextRole else None


class _Delegate(QStyledItemDelegate):
    def __init__(self, view: LogLines) -> None:
        super().__init__(view)
        self._view = view

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        line, wanted = self._view.text.line(index.row()), self._view.wanted
        place = option.rect.adjusted(_INDENT, 0, 0, 0)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, colour("hover"))
        painter.setFont(self._view.font())
        if wanted and (start := line.lower().find(wanted.lower())) >= 0:
            width = painter.fontMetrics().horizontalAdvance
            match = QRect(place.x() + width(line[:start]), place.y(), width(wanted), place.height())
            painter.fillRect(match, colour("warning", 80))
        tone = _tone(line)
        painter.setPen(colour(tone, 170 if tone == "muted" else 255))
        painter.drawText(place, LEFT, line)


@functools.lru_cache(maxsize=2048)
def _tone(line: str) -> str:
    return "accent" if line.startswith(HEADING) else "muted" if is_harmless(line) else "text"
