"""The supervision limits, side by side."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from sdkiln.gui.widgets import column, labelled_row, line_edit
from sdkiln.jobs.supervision.limits import Limits, parse_limits


class LimitFields(QWidget):
    def __init__(self, unset: tuple[str, str, str] = ("2 min with no activity", "Never", "The machine's")) -> None:
        super().__init__()
        self.stall = line_edit("Stuck after", unset[0])
        self.give_up = line_edit("Give up after, as in 45 min", unset[1])
        self.memory = line_edit("Memory limit, as in 12 GB", unset[2])
        self.setLayout(column(labelled_row(self.stall, self.give_up, self.memory)))

    def texts(self) -> tuple[str, str, str]:
        return self.stall.text().strip(), self.give_up.text().strip(), self.memory.text().strip()

    def reader(self, base: Limits | None = None) -> Callable[[], Limits]:
        """Returns a function that parses the current texts, for another thread to call. It may raise KilnError."""
        texts = self.texts()
        return lambda: parse_limits(*texts, base)
