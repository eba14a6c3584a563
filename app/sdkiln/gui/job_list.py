"""The queue and the jobs before it."""

import time

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QListWidget, QWidget

from sdkiln.gui.background import Background
from sdkiln.gui.widgets import Text, column
from sdkiln.jobs.job import Job
from sdkiln.jobs.listing import JobSummary, list_jobs
from sdkiln.jobs.queue import ensure_runner

_REFRESH_MS, _MOST_JOBS = 2000, 100


class JobList(QWidget):
    chosen = Signal(Job)
    counted = Signal(int)  # of the jobs that wait or run

    def __init__(self) -> None:
        super().__init__()
        self._listing = Background(self)
        self.summaries: list[JobSummary] = []
        self.items = QListWidget()
        self.items.setAccessibleName("Jobs")
        self.items.setWordWrap(True)
        self.items.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        for signal in (self.items.itemClicked, self.items.itemActivated):
            signal.connect(lambda item: self.chosen.emit(self.summaries[self.items.row(item)].job))
        note = Text("Jobs run one at a time, and carry on when the window is closed.", tone="muted")
        self.setLayout(layout := column(note, self.items))
        layout.setContentsMargins(0, 12, 0, 0)
        self._timer = QTimer(self, singleShot=True, interval=_REFRESH_MS)
        self._timer.timeout.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        self._listing.run(_list_and_carry_on, self._show, lambda _: self._timer.start())

    def stop(self) -> None:
        self._listing.forget()
        self._timer.stop()

    def _show(self, summaries: list[JobSummary]) -> None:
        self._timer.start()
        if summaries == self.summaries:
            return
        selected = self.summaries[self.items.currentRow()].id if self.items.currentItem() else None
        self.summaries = summaries
        self.items.clear()
        for row, each in enumerate(summaries):
            when = time.strftime("%b %d, %H:%M", time.localtime(each.created))
            self.items.addItem(f"{each.title}\n{each.state.capitalize()} · {when}")
            if each.id == selected:
                self.items.setCurrentRow(row)
        self.counted.emit(sum(each.state in ("queued", "running") for each in summaries))


def _list_and_carry_on() -> list[JobSummary]:
    summaries = list_jobs(_MOST_JOBS)
    if any(each.state == "queued" for each in summaries):
        ensure_runner()  # after a restart there is none
    return summaries
