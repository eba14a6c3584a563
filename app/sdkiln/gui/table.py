"""Rows of plain text under headings."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QWidget

from sdkiln.gui.widgets import Line, rule


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], numbers: bool = False) -> QWidget:
    """The first column takes the spare width. With `numbers`, the others are set to the right."""
    made = QWidget()
    grid = QGridLayout(made)
    grid.setContentsMargins(0, 0, 8, 0)
    grid.setHorizontalSpacing(22)
    grid.setColumnStretch(0, 1)
    grid.addWidget(rule(), 1, 0, 1, len(headings))
    for number, cells in ((0, headings), *enumerate(rows, 2)):
        for place, text in enumerate(cells):
            cell = Line(text) if number else Line(text, "small", "muted")
            if numbers and place:
                cell.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            grid.addWidget(cell, number, place)
    return made
