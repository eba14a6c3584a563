"""The queue's one owner: `python -m sdkiln.work.runner`. It is started on demand and exits when idle."""

import traceback
from collections.abc import Callable

from sdkiln.jobs.job import Job
from sdkiln.jobs.queue import LOCK_PATIENCE, Ticket, runner_lock, waiting_jobs
from sdkiln.jobs.session import CancelledError, Session
from sdkiln.jobs.view import Result, State
from sdkiln.system.locks import holding
from sdkiln.work.export import export_job
from sdkiln.work.pictures import check_job, generate_job
from sdkiln_backends.protocol.findings import KilnError, explain_exception
from sdkiln_backends.protocol.records import Json

_WORK: dict[str, Callable[[Session, Json], Result]] = {
    "export": export_job,
    "check": check_job,
    "generate": generate_job,
}


def serve_queue() -> None:
    # The outer loop looks once more without the lock, for a job whose submitter saw it still held.
    while waiting_jobs():
        with holding(runner_lock(), LOCK_PATIENCE / 4) as owner:
            if not owner:
                return
            while waiting := waiting_jobs():
                _claim_and_run(*waiting[0])


def _claim_and_run(job: Job, ticket: Ticket) -> None:
    if not job.folder.is_dir():  # deleted while it waited
        job.ticket.unlink(missing_ok=True)
        return
    with holding(job.lock, LOCK_PATIENCE) as claimed:
        if claimed and job.ticket.exists():
            job.ticket.unlink()
            try:
                _run(Session(job, ticket.environment))
            except OSError:  # its journal cannot be written, which is no reason to drop the other jobs
                traceback.print_exc()


def _run(session: Session) -> None:
    session.journal.write("started")
    result = Result()
    state: State
    try:
        order = session.job.order()
        result = _WORK[order.kind](session, order.work)
        state = "failed" if result.check and result.check.status == "failed" else "finished"
    except CancelledError:
        state = "cancelled"
    except Exception as error:
        session.note(explain_exception(error))
        state = "failed"
        if not isinstance(error, KilnError):
            session.job.log("runner").write_text(traceback.format_exc(), "utf-8", "replace")
    for finding in result.check.findings if result.check else []:
        session.note(finding)
    session.journal.write("ended", state=state, result=result)


if __name__ == "__main__":
    serve_queue()
