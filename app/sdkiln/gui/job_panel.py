"""One job as it runs, or as it failed. While it is shown here, the job is attended."""

import contextlib

from PySide6.QtCore import Qt, QTimer, QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QDialog, QProgressBar, QWidget

from sdkiln.actions import resume_job
from sdkiln.gui.background import Background
from sdkiln.gui.limit_fields import LimitFields
from sdkiln.gui.step_list import StepList
from sdkiln.gui.widgets import FindingList, Text, button, column, console_text, row, scrolling
from sdkiln.jobs.follow import Follower
from sdkiln.jobs.job import Job, Order
from sdkiln.jobs.queue import cancel
from sdkiln.jobs.view import JobView
from sdkiln.supervision.output import latest_output
from sdkiln.system.locks import holding
from sdkiln.work.watch import WATCH_STEP

_REFRESH_MS = 250
_BAR_STEPS = 1000


class JobPanel(QWidget):
    ended = Signal(JobView)

    def __init__(self, limits: LimitFields) -> None:
        super().__init__()
        self._limits, self._resuming = limits, Background(self)
        self._follower: Follower
        self._order: Order
        self._attendance, self._attending = contextlib.ExitStack(), False
        self.title, self.activity, self.outlook = Text(kind="title"), Text(), Text(kind="heading", wrap=False)
        self.verdict, self.resources = Text(kind="heading"), Text(tone="muted")
        self.bar = QProgressBar(maximum=_BAR_STEPS, textVisible=False)
        self.bar.setAccessibleName("Overall progress")
        self.findings, self.refusal = FindingList(), FindingList()
        self.steps, self.output = StepList(), console_text("Output")
        self.output.setPlaceholderText("It has printed nothing.")
        self._bar_row, self._findings_area = row(self.bar, self.outlook, stretched=0), scrolling(self.findings)
        self.keep_waiting = button("Keep waiting", self._keep_waiting)
        self.cancel = button("Cancel", lambda: cancel(self._follower.job))
        self.resume, self.stacks = button("Resume", self._resume), button("Show stacks", self.show_stacks)
        self.question = Text("It looks stuck. Keep waiting, or stop it? Its finished steps are kept.", "heading")
        buttons = row(self.keep_waiting, self.cancel, self.resume, self.stacks, button("Open logs", self._open_logs))
        layout = column(self.title, self._bar_row, self.activity, self.verdict, self.resources)
        for stretching in (self._findings_area, self.steps, self.output):
            layout.addWidget(stretching, 1)
        for widget in (self.refusal, self.question, buttons):
            layout.addWidget(widget)
        self.setLayout(layout)
        self._timer = QTimer(self, interval=_REFRESH_MS)
        self._timer.timeout.connect(self._refresh)

    def follow(self, job: Job) -> None:
        self.stop_following()
        self._resuming.forget()
        self._follower, self._order = Follower(job), job.order()
        self.title.say(self._order.title)
        self.refusal.show_findings([])
        for widget in (self._bar_row, self.steps):  # someone else's command has no steps to count
            widget.setVisible(self._order.kind != "watch")
        self.output.setVisible(self._order.kind == "watch")
        self._timer.start()
        self._refresh()

    def stop_following(self) -> None:
        self._timer.stop()
        self._attendance.close()
        self._attending = False

    def show_stacks(self) -> QDialog:
        dialog, text = QDialog(self), console_text("Stacks")
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setWindowTitle("Where each process stood")
        with contextlib.suppress(OSError):
            text.setPlainText(self._follower.job.stacks.read_text("utf-8", "replace"))
        dialog.setLayout(column(text, row(button("Close", dialog.accept)), margin=12))
        dialog.resize(900, 520)
        dialog.show()
        return dialog

    def _refresh(self) -> None:
        job, view = self._follower.job, self._follower.refresh()
        if not (self._attending or view.ended):  # tried each time, since another window may have had it
            self._attending = self._attendance.enter_context(holding(job.window_lock))
            if not self._attending:
                self._attendance.close()
        self.bar.setValue(round(view.overall * _BAR_STEPS))
        self.outlook.say(view.outlook)
        self.activity.say(view.activity)
        self.verdict.say(view.sentence, "warning" if view.alarming else "")
        self.resources.say(view.resources)
        self.findings.show_findings(finding for finding in view.findings if finding.severity != "info")
        self.steps.show_steps(list(view.steps.values()))
        if self._order.kind == "watch":
            self._show_output("\n".join(filter(None, (latest_output(job.log(WATCH_STEP, n)) for n in (0, 1)))))
        asking = view.asking and not job.keep_waiting_request.exists()
        self.cancel.setText("Stop it" if asking else "Cancel")
        self.resume.setText("Run again" if self._order.kind == "watch" else "Resume")
        for widget, wanted in (
            (self._findings_area, bool(self.findings.findings)),
            (self.activity, view.ended or self._order.kind != "watch"),
            (self.question, asking),
            (self.keep_waiting, asking),
            (self.stacks, job.stacks.exists()),
            (self.resume, view.ended and view.state != "finished"),
            *((live, not view.ended) for live in (self.cancel, self.verdict, self.resources)),
        ):
            widget.setVisible(wanted)
        if view.ended:
            self.stop_following()
            self.ended.emit(view)

    def _show_output(self, text: str) -> None:
        if text != self.output.toPlainText():
            self.output.setPlainText(text)
            self.output.verticalScrollBar().setValue(self.output.verticalScrollBar().maximum())

    def _keep_waiting(self) -> None:
        self._follower.job.keep_waiting_request.touch()

    def _resume(self) -> None:
        job, limits = self._follower.job, self._limits.reader(self._order.limits)
        self._resuming.run(
            lambda: resume_job(job, limits()),
            lambda _: self.follow(job),
            lambda finding: self.refusal.show_findings([finding]),
        )

    def _open_logs(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(self._follower.job.logs))
