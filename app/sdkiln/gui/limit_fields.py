"""The supervision limits, as rows of a form."""

from collections.abc import Callable

from PySide6.QtWidgets import QFormLayout

from sdkiln.gui.widgets import line_edit
from sdkiln.supervision.limits import Limits, parse_limits


class LimitFields:
    def __init__(self) -> None:
        self.stall = line_edit("Stuck after", "2 min with no activity")
        self.give_up = line_edit("Give up after", "Never, or as in 45 min")
        self.memory = line_edit("Memory limit", "The machine's, or as in 12 GB")

    def add_to(self, form: QFormLayout) -> None:
        for field in (self.stall, self.give_up, self.memory):
            form.addRow(field.accessibleName(), field)

    def reader(self, base: Limits | None = None) -> Callable[[], Limits]:
        """Holds the texts as they are now, for another thread to parse. It raises KilnError for a bad one."""
        stall, give_up, memory = (field.text().strip() for field in (self.stall, self.give_up, self.memory))
        return lambda: parse_limits(stall, give_up, memory, base)
