"""An export's steps, each with its estimates."""

from PySide6.QtWidgets import QWidget

from sdkiln.build.preflight import PlanReport
from sdkiln.gui.dialogs import Dialog
from sdkiln.gui.table import table
from sdkiln.gui.widgets import Line, Text, button, scrolling
from sdkiln.jobs.history import CostedStep
from sdkiln_backends.protocol.units import bytes_text, duration_text


def show_plan(parent: QWidget, plan: PlanReport, built_here: bool) -> None:
    dialog = Dialog(parent, "The steps", f"{plan.title}. Cached steps are not run again.")
    rows = [[step.title, "cached"] for step in plan.cached] + list(map(_cells, plan.steps))
    headings = ("Step", "Time", "Memory", "Device" * bool(plan.estimate.device_memory_bytes), "Disk")
    dialog.body.addWidget(scrolling(table(headings, rows, numbers=True)), 1)
    if any(step.rough for step in plan.steps):
        dialog.body.addWidget(Text("~ rests on public reports, until this machine has run the step.", "small", "muted"))
    if built_here:
        dialog.body.addWidget(Line(f"It will be saved as {plan.export}", "small", "muted"))
    dialog.add_buttons(button("Close", dialog.accept, primary=True))
    dialog.resize(740, 560)
    dialog.open()


def _cells(step: CostedStep) -> list[str]:
    sizes = (step.memory_bytes, step.device_memory_bytes, step.disk_bytes + step.scratch_bytes)
    amounts = [duration_text(step.seconds), *(bytes_text(size) if size else "" for size in sizes)]
    return [step.title, *("~" * step.rough + amount if amount else "" for amount in amounts)]
