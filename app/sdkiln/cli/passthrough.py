"""Shows a watched command's output byte for byte, and the watchdog's verdict when the command falls silent."""

import contextlib
import os
import sys
import time
from typing import BinaryIO

from sdkiln.cli.output import printable, writing_to
from sdkiln.jobs.follow import Follower
from sdkiln.jobs.supervision.output import OutputReader
from sdkiln.jobs.view import JobView
from sdkiln.jobs.watch_job import WATCH_STEP
from sdkiln.system.locks import holding

_POLL_SECONDS, _SECONDS_BETWEEN_REMARKS = 0.1, 30


def streams_are_one() -> bool:
    """Whether stdout and stderr lead to the same terminal or file."""
    try:
        return (sys.stdout.isatty() and sys.stderr.isatty()) or (os.name != "nt" and os.path.sameopenfile(1, 2))
    except OSError:
        return False


def pass_through(follower: Follower, as_json: bool, from_start: bool) -> JobView:
    job = follower.job
    destinations = [sys.stderr.buffer if as_json else sys.stdout.buffer, sys.stderr.buffer]
    readers = [OutputReader(job.log(WATCH_STEP, stream), from_start) for stream in (0, 1)]
    _remark(f"Watching as job {job.id}")
    last_heard, at_line_start, was_alarming = time.monotonic(), True, False
    with holding(job.terminal_lock, 0.2):
        while True:
            view = follower.refresh()  # before the output, so that none is missed at the end
            for reader, destination in zip(readers, destinations, strict=True):
                for data in reader.new_output():
                    _write(destination, data)
                    at_line_start = data.endswith(b"\n")
            if view.verdict and view.verdict.condition == "working":
                last_heard = time.monotonic()
            first_alarm, was_alarming = view.alarming and not was_alarming, was_alarming or view.alarming
            due = first_alarm or time.monotonic() - last_heard >= _SECONDS_BETWEEN_REMARKS
            if (view.ended or due) and not at_line_start:
                _write(sys.stderr.buffer, b"\n")
                at_line_start = True
            if view.ended:
                return view
            if due:
                _remark(f"{view.sentence} {view.resources}")
                last_heard = time.monotonic()
            time.sleep(_POLL_SECONDS)


def _write(destination: BinaryIO, data: bytes) -> None:
    with contextlib.suppress(OSError), writing_to(destination):  # whatever becomes of its output, the job goes on
        destination.write(data)


def _remark(text: str) -> None:
    with writing_to(sys.stderr):
        print(printable(f"[sdkiln] {text}"), file=sys.stderr)
