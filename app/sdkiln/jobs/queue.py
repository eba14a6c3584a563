"""The queue: a ticket for each waiting job, served in order by one detached runner."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

from sdkiln.jobs.job import Job, jobs_folder, queue_folder
from sdkiln.jobs.journal import JOURNAL_VERSION, Journal
from sdkiln.jobs.view import Result
from sdkiln.system.locks import holding, is_held
from sdkiln.system.paths import home
from sdkiln.system.processes import app_command, portable_environment, start_detached
from sdkiln_backends.protocol.records import RecordError, read_record, write_record

LOCK_PATIENCE = 2.0  # far longer than a reader holds a lock to look at it


@dataclass(frozen=True)
class Ticket:
    """The runner may have been started from another terminal, so each job brings its own variables."""

    submitted: float
    environment: dict[str, str]


def runner_lock() -> Path:
    return home() / "runner.lock"


def submit(job: Job) -> None:
    queue_folder().mkdir(parents=True, exist_ok=True)
    with holding(job.lock, LOCK_PATIENCE):
        job.cancel_request.unlink(missing_ok=True)
        Journal(job.journal).write("queued", version=JOURNAL_VERSION)
        # Private, because the variables can hold tokens. It is deleted when the job starts.
        write_record(job.ticket, Ticket(time.time(), portable_environment()), mode=0o600)
    ensure_runner()


def ensure_runner() -> None:
    if not is_held(runner_lock()):
        start_detached(app_command("sdkiln.work.runner"), home(), home() / "runner.log", portable_environment())


def waiting_jobs() -> list[tuple[Job, Ticket]]:
    """The one that has waited longest comes first."""
    waiting = []
    for path in queue_folder().glob("[!.]*.json"):
        with contextlib.suppress(OSError, RecordError):  # it can be taken or cancelled at any moment
            waiting.append((Job(jobs_folder() / path.stem), read_record(Ticket, path)))
    return sorted(waiting, key=lambda pair: pair[1].submitted)


def is_alive(job: Job) -> bool:
    """In this order, because the runner takes the lock before it removes the ticket."""
    return job.ticket.exists() or is_held(job.lock)


def cancel(job: Job) -> None:
    """Returns at once. A running job notices within a moment."""
    job.cancel_request.touch()
    if job.ticket.exists():
        with holding(job.lock, 0.2) as unclaimed:
            if unclaimed and job.ticket.exists():
                job.ticket.unlink()
                Journal(job.journal).write("ended", state="cancelled", result=Result())
