"""One job as it runs, or as it failed."""

from PySide6.QtCore import Qt, QTimer, QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QHeaderView, QProgressBar, QTreeWidget, QTreeWidgetItem, QWidget

from sdkiln.gui.widgets import FindingList, Text, button, column, row
from sdkiln.jobs.follow import Follower
from sdkiln.jobs.job import Job
from sdkiln.jobs.queue import cancel
from sdkiln.jobs.view import JobView, StepView
from sdkiln_backends.protocol.units import duration_text

_REFRESH_MS = 150
_BAR_STEPS = 1000
_MARKS = {"waiting": "", "running": "▶", "done": "✓", "reused": "✓", "failed": "✕"}


class JobPanel(QWidget):
    ended = Signal(JobView)

    def __init__(self) -> None:
        super().__init__()
        self._follower: Follower | None = None
        self.title, self.activity, self.percent = Text(kind="title"), Text(), Text(kind="heading", wrap=False)
        self.bar = QProgressBar(maximum=_BAR_STEPS, textVisible=False)
        self.bar.setAccessibleName("Overall progress")
        self.findings = FindingList()
        self.steps = QTreeWidget(columnCount=3)
        self.steps.setRootIsDecorated(False)
        self.steps.setHeaderHidden(True)
        self.steps.setAccessibleName("Steps")
        self.steps.header().setStretchLastSection(False)
        self.steps.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.steps.header().setSectionResizeMode(1, QHeaderView.ResizeMode.Stretch)
        self.cancel = button("Cancel", self._cancel)
        buttons = row(self.cancel, button("Open logs", self._open_logs))
        bar = row(self.bar, self.percent, stretched=0)
        self.setLayout(column(self.title, bar, self.activity, self.findings, self.steps, buttons, spacing=10))
        self._timer = QTimer(self, interval=_REFRESH_MS)
        self._timer.timeout.connect(self._refresh)

    def follow(self, job: Job) -> None:
        self._follower = Follower(job)
        self.title.say(job.order().title)
        self._timer.start()
        self._refresh()

    def stop_following(self) -> None:
        self._timer.stop()

    def _refresh(self) -> None:
        assert self._follower
        view = self._follower.refresh()
        self.bar.setValue(round(view.overall * _BAR_STEPS))
        self.percent.say(f"{view.overall:.0%}")
        self.activity.say(view.activity)
        self.findings.show_findings(finding for finding in view.findings if finding.severity != "info")
        self._show_steps(list(view.steps.values()))
        self.cancel.setVisible(not view.ended)
        if view.ended:
            self._timer.stop()
            self.ended.emit(view)

    def _show_steps(self, steps: list[StepView]) -> None:
        while self.steps.topLevelItemCount() > len(steps):
            self.steps.takeTopLevelItem(len(steps))
        for index, step in enumerate(steps):
            item = self.steps.topLevelItem(index) or QTreeWidgetItem(self.steps)
            if step.state == "running" and item.text(0) != _MARKS["running"]:
                self.steps.scrollToItem(item)
            took = {"running": f"{step.fraction:.0%}", "reused": "reused"}.get(step.state, "")
            for place, text in enumerate((_MARKS[step.state], step.step.title, took)):
                item.setText(place, text)
            if step.seconds is not None:
                item.setText(2, duration_text(step.seconds))
            item.setTextAlignment(2, Qt.AlignmentFlag.AlignRight)
            item.setDisabled(step.state == "waiting")

    def _cancel(self) -> None:
        if self._follower:
            cancel(self._follower.job)

    def _open_logs(self) -> None:
        if self._follower:
            QDesktopServices.openUrl(QUrl.fromLocalFile(self._follower.job.folder / "logs"))
