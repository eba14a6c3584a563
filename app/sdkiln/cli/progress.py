"""Shows a job on stderr: a line for each finished step, one overall bar, and the watchdog's verdict."""

import sys
import time

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sdkiln.cli.output import printable
from sdkiln.jobs.follow import Follower
from sdkiln.jobs.view import JobView
from sdkiln_backends.protocol.units import duration_text

_POLL_SECONDS, _SECONDS_BETWEEN_DRAWINGS = 0.1, 0.5
_SECONDS_BETWEEN_PLAIN_LINES = 15  # where there is no terminal to draw a bar on


def show_job(follower: Follower) -> JobView:
    """Shows the job's progress until it ends, and returns its final view."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(printable(f"{follower.job.order().title} (job {follower.job.id})"), style="bold")
    reported: set[object] = set()
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
    if interactive := console.is_interactive and sys.stderr.isatty():
        console.soft_wrap = False
        live.start()
    shown = time.monotonic()
    try:
        while True:
            view = follower.refresh()
            for line in _unreported_lines(view, reported):
                console.print(printable(f"  {line}"), style="dim")
                shown = 0 if interactive else time.monotonic()
            if view.ended:
                return view
            if time.monotonic() - shown >= (_SECONDS_BETWEEN_DRAWINGS if interactive else _SECONDS_BETWEEN_PLAIN_LINES):
                shown = time.monotonic()
                if interactive:
                    live.update(_bar(view), refresh=True)
                else:
                    console.print(printable(f"  {view.outlook}. {view.activity.rstrip('.')}. {view.sentence}".rstrip()))
            time.sleep(_POLL_SECONDS)
    finally:
        live.stop()


def _unreported_lines(view: JobView, reported: set[object]) -> list[str]:
    lines: dict[object, str] = {
        key: f"{step.step.title}: {duration_text(step.seconds or 0) if step.state == 'done' else step.state}"
        for key, step in view.steps.items()
        if step.state not in ("waiting", "running")
    }
    if not view.ended:  # at the end they are all printed in full
        lines |= {finding: f"Warning: {finding.title}" for finding in view.findings if finding.severity == "warning"}
    news = [line for key, line in lines.items() if key not in reported]
    reported.update(lines)
    return news


def _bar(view: JobView) -> Group:
    row = Table.grid(padding=(0, 1))
    row.add_row(ProgressBar(total=1, completed=view.overall, width=40), Text(view.outlook))
    activity = Text(printable(view.activity), no_wrap=True, overflow="ellipsis")
    return Group(row, activity, Text(view.sentence, "yellow" if view.alarming else ""), Text(view.resources, "dim"))
