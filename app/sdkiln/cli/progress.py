"""Shows a job in the terminal, on stderr: a line for each finished step and one overall bar."""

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

_POLL_SECONDS = 0.1
_SECONDS_BETWEEN_PLAIN_LINES = 15  # where there is no terminal to draw a bar on


def show_job(follower: Follower) -> JobView:
    """Returns when the job has ended."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print(printable(f"{follower.job.order().title} (job {follower.job.id})"), style="bold")
    reported: set[str] = set()
    last_line = time.monotonic()
    live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
    if interactive := console.is_interactive and sys.stderr.isatty():
        live.start()
    try:
        while True:
            view = follower.refresh()
            for key, step in view.steps.items():
                if key not in reported and step.state not in ("waiting", "running"):
                    reported.add(key)
                    took = duration_text(step.seconds or 0) if step.state == "done" else step.state
                    console.print(printable(f"  {step.step.title}: {took}"), style="dim")
                    last_line = time.monotonic()
            if view.ended:
                return view
            if interactive:
                live.update(_bar(view), refresh=True)
            elif time.monotonic() - last_line > _SECONDS_BETWEEN_PLAIN_LINES:
                console.print(f"  {view.overall:4.0%} {printable(view.activity)}")
                last_line = time.monotonic()
            time.sleep(_POLL_SECONDS)
    finally:
        live.stop()


def _bar(view: JobView) -> Group:
    row = Table.grid(padding=(0, 1))
    row.add_row(ProgressBar(total=1, completed=view.overall, width=40), Text(f"{view.overall:.0%}"))
    return Group(row, Text(printable(view.activity), no_wrap=True, overflow="ellipsis"))
