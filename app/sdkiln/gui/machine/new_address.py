"""Asks where a job's other machine is now, and takes the job up there."""

from PySide6.QtWidgets import QWidget

from sdkiln.actions.jobs import move_job, resume_job
from sdkiln.gui.dialogs import JobDialog
from sdkiln.gui.findings import FindingList
from sdkiln.gui.shell import Shell
from sdkiln.gui.widgets import button, labelled, line_edit
from sdkiln.jobs.job import Job

_WHY = "A cloud instance often has a new address after a restart. Its user, key and finished steps are kept."


class NewAddress(JobDialog):
    def __init__(self, parent: QWidget, shell: Shell, job: Job) -> None:
        super().__init__(parent, shell, "Give the machine's new address", _WHY)
        self._job, self.address = job, line_edit("Its address now", "203.0.113.7")
        self.refusal, self.resume = FindingList(), button("Resume", self._start, primary=True)
        for widget in (labelled(self.address), self.refusal):
            self.body.addWidget(widget)
        self.add_buttons(button("Cancel", self.reject), self.resume)
        self.open()

    def _start(self) -> None:
        job, typed = self._job, self.address.text().strip()

        def resume() -> Job:
            move_job(job, typed)
            resume_job(job, job.order().limits)
            return job

        self._working.run(resume, self._started, self.refusal.refuse)
