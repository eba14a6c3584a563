"""Lists the jobs on this machine, reading only the ends of their journals."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from sdkiln.jobs.job import Job, jobs_folder
from sdkiln.jobs.queue import is_alive, recorded_end, waiting_jobs
from sdkiln.jobs.view import State
from sdkiln.system.locks import is_held
from sdkiln_backends.protocol.findings import Finding, KilnError, failure
from sdkiln_backends.protocol.records import strings_in


@dataclass(frozen=True)
class JobSummary:
    id: str
    state: State
    kind: str
    title: str
    created: float
    problem: Finding | None = None  # why its job.json cannot be read, which leaves it with no kind

    @property
    def job(self) -> Job:
        return Job(jobs_folder() / self.id)


def job_state(job: Job) -> State:
    if (state := recorded_end(job)) or job.ticket.exists():
        return state or "queued"
    # Read once more, since the job may have ended between the two looks.
    return "running" if is_alive(job) else recorded_end(job) or "interrupted"


def list_jobs(most: int | None = None) -> list[JobSummary]:
    """Lists the jobs, newest first.

    Jobs that wait do not count towards `most`, or a long queue would hide the one that runs.
    """
    summaries, counted = [], 0
    for name in sorted((folder.name for folder in jobs_folder().glob("*")), reverse=True):
        if counted == most:
            break
        with contextlib.suppress(OSError):  # it has no journal yet, or has just been deleted
            job = Job(jobs_folder() / name)
            summary, end = _as_recorded(job, _stamp(job.journal), job.order_file.exists() and _stamp(job.order_file))
            summaries.append(replace(summary, state=end or job_state(job)))
            if summaries[-1].state != "queued":
                counted += 1
    return sorted(summaries, key=lambda summary: summary.created, reverse=True)


def _stamp(file: Path) -> tuple[int, int]:
    stat = file.stat()
    return stat.st_size, stat.st_mtime_ns


@functools.lru_cache(maxsize=1024)
def _as_recorded(job: Job, *_stamps: object) -> tuple[JobSummary, State | None]:
    """Reads a job's summary and end. Cached until its files change, since a window lists the jobs every second."""
    try:
        order = job.order()
    except KilnError as error:
        problem, created = replace(error.finding, severity="warning"), job.journal.stat().st_mtime
        return JobSummary(job.id, "queued", "", problem.title, created, problem), recorded_end(job)
    return JobSummary(job.id, "queued", order.kind, order.title, order.created), recorded_end(job)


def job_under_way(concerns: Callable[[str], bool]) -> Job | None:
    """A job that waits or runs, and whose work names something for which `concerns` is true."""
    for job in (Job(folder) for folder in jobs_folder().glob("*/")):
        with contextlib.suppress(OSError, KilnError):
            if not recorded_end(job) and is_alive(job) and any(map(concerns, strings_in(job.order().work))):
                return job
    return None


def find_job(text: str) -> Job:
    """Finds a job by its id, or by a unique prefix or suffix of it."""
    wanted, folders = text.strip().lower(), [journal.parent for journal in jobs_folder().glob("*/journal.jsonl")]
    found = [each for each in folders if wanted and (each.name.startswith(wanted) or each.name.endswith(wanted))]
    if len(found) != 1:
        title = f"{len(found)} jobs have an id like {text!r}" if found else f"There is no job {text!r}"
        raise failure("job-not-found", "configuration", title, fix="`sdkiln jobs` lists them with their ids.")
    return Job(found[0])


def running_job() -> Job | None:
    """The newest running job, or else the next in the queue. Only a job that holds its lock has its journal read."""
    for lock in sorted(jobs_folder().glob("*/lock"), reverse=True):
        with contextlib.suppress(OSError):
            if is_held(lock) and job_state(job := Job(lock.parent)) == "running":
                return job
    return next((job for job, _ in waiting_jobs()), None)
