"""The estimates, and the button. They stay in sight however the page is scrolled."""

from collections.abc import Callable

from sdkiln.build.forecast import Estimate
from sdkiln.build.preflight import PlanReport
from sdkiln.gui.widgets import PAGE_MARGIN, Frame, Line, Text, button, column, plain_tip, row, stack
from sdkiln.jobs.view import rounded_time
from sdkiln_backends.protocol.units import bytes_text

_FIGURES = {"seconds": "Time", "memory_bytes": "Memory", "device_memory_bytes": "Device memory", "disk_bytes": "Disk"}
_ROUGH = "A rough figure: it rests on public reports, until this machine has run the steps."


class Footer(Frame):
    def __init__(self, export: Callable[[], None], copy: Callable[[], None], show_steps: Callable[[], None]) -> None:
        super().__init__("footer")
        self.figures = {name: Text(kind="large", wrap=False) for name in _FIGURES}
        titles = {name: Text(title, "small", "muted", wrap=False) for name, title in _FIGURES.items()}
        self._cells = {name: stack(titles[name], self.figures[name], spacing=0) for name in _FIGURES}
        self.steps = button("See the steps", show_steps, look="quiet")
        self._estimates, self.note = row(*self._cells.values(), self.steps, stretched=-1, spacing=22), Line()
        self.copy = button("Copy as command", copy, icon="terminal")
        self.export = button("Export", export, primary=True, icon="flame")
        self.export.setMinimumSize(150, 40)
        layout = column(row(self._estimates, self.note, self.copy, self.export, stretched=1, spacing=10))
        self.setLayout(layout)
        layout.setContentsMargins(PAGE_MARGIN, 10, PAGE_MARGIN, 10)
        self.setMinimumHeight(64)

    def explain(self, note: str, tone: str = "muted") -> None:
        """Shows a note in place of the estimates."""
        self._estimates.hide()
        self.note.say(note, tone)

    def show_plan(self, plan: PlanReport) -> None:
        for name in _FIGURES:
            self.figures[name].say(figure_text(plan.estimate, name))
            self._cells[name].setToolTip(plain_tip(_ROUGH) if name in plan.estimate.rough else "")
            self._cells[name].setVisible(bool(getattr(plan.estimate, name)))
        self._estimates.show()
        self.note.say("")


def figure_text(estimate: Estimate, name: str) -> str:
    amount = getattr(estimate, name)
    figure = rounded_time(amount) if name == "seconds" else bytes_text(amount)
    return f"~{figure}" if name in estimate.rough else figure
