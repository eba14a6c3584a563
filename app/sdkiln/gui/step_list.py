"""A job's steps, with their times."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from sdkiln.jobs.view import StepView
from sdkiln_backends.protocol.units import duration_text

_MARKS = {"waiting": "", "running": "▶", "done": "✓", "reused": "✓", "failed": "✕", "cancelled": "✕"}


class StepList(QTreeWidget):
    def __init__(self) -> None:
        super().__init__(columnCount=3)
        self.setAccessibleName("Steps")
        self.setRootIsDecorated(False)
        self.setHeaderHidden(True)
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.header().setSectionResizeMode(1, QHeaderView.ResizeMode.Stretch)

    def show_steps(self, steps: list[StepView]) -> None:
        while self.topLevelItemCount() > len(steps):
            self.takeTopLevelItem(len(steps))
        for index, step in enumerate(steps):
            item = self.topLevelItem(index) or QTreeWidgetItem(self)
            if step.state in ("running", "failed") and item.text(0) != _MARKS[step.state]:
                self.scrollToItem(item)
            for place, text in enumerate((_MARKS[step.state], step.step.title, _time_text(step))):
                item.setText(place, text)
            item.setTextAlignment(2, Qt.AlignmentFlag.AlignRight)
            item.setDisabled(step.state == "waiting")


def _time_text(step: StepView) -> str:
    if step.seconds is not None:
        return duration_text(step.seconds)
    return {"running": duration_text(step.elapsed), "reused": "reused"}.get(step.state, "")
