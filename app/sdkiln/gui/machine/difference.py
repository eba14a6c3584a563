"""What changed between two builds, or two environments."""

from PySide6.QtWidgets import QWidget

from sdkiln.environments.difference import Change, compare_environments
from sdkiln.exports.catalogue import Catalogue
from sdkiln.gui.background import Background
from sdkiln.gui.dialogs import Dialog
from sdkiln.gui.findings import FindingList
from sdkiln.gui.machine.state import MachineState
from sdkiln.gui.widgets import Text, combo, console_text, labelled_row
from sdkiln.jobs.listing import list_jobs

_PURPOSE = "Choose a build that worked and one that did not, to see what changed between them."
_MOST_JOBS = 50


class DifferenceDialog(Dialog):
    def __init__(self, parent: QWidget, machine_state: MachineState, first: str = "") -> None:
        super().__init__(parent, "Compare environments", _PURPOSE)
        self._machine_state, self._first, self._working = machine_state, first, Background(self)
        self.a, self.b, self.refusal = combo("A"), combo("B"), FindingList()
        self.summary, self.changes = Text("Reading…", "heading"), console_text("Changes")
        for widget in (labelled_row(self.a, self.b, spacing=8), self.refusal, self.summary):
            self.body.addWidget(widget)
        self.body.addWidget(self.changes, 1)
        self.resize(780, 560)
        known = machine_state.facts.environments.environments if machine_state.facts else []
        self._environments = {each.name: f"Environment: {each.name}" for each in known}
        self._working.run(self._candidates, self._offer, self.refusal.refuse)
        self.open_with_close_button()

    def _candidates(self) -> dict[str, str]:
        exports = {
            str(each.export): f"Export: {each.export.name}" for each in Catalogue().entries(self._machine_state.host())
        }
        failed = (job for job in list_jobs(_MOST_JOBS) if job.kind == "export" and job.state == "failed")
        return self._environments | {job.id: f"Failed job {job.id}: {job.title}" for job in failed} | exports

    def _offer(self, candidates: dict[str, str]) -> None:
        for box in (self.a, self.b):
            for value, title in candidates.items():
                box.addItem(title, value)
            box.activated.connect(self._compare)
        self.a.setCurrentIndex(max(self.a.findData(self._first), min(1, self.a.count() - 1)))
        self._compare()

    def _compare(self) -> None:
        a, b = self.a.currentData() or "base", self.b.currentData() or "base"
        self.refusal.clear()
        self._working.run(
            lambda: compare_environments(a, b, self._machine_state.host()), self._show, self.refusal.refuse
        )

    def _show(self, changes: list[Change]) -> None:
        decisive = sum(change.decisive for change in changes)
        counts = (
            f"Differences: {len(changes)}. Of those, {decisive} take part in building the engines and are marked *."
        )
        self.summary.say(counts if changes else "They are the same.")
        rows = [("*" if each.decisive else "", each.name, each.a or "-", each.b or "-") for each in changes]
        lines = [f"{mark:<2}{name:<34} {a:<24} {b}" for mark, name, a, b in [("", "", "A", "B"), *rows]]
        self.changes.setPlainText("\n".join(lines) if changes else "")
