"""Follows jobs to their end, and turns what they came to into an answer."""

import contextlib
import time
from dataclasses import replace

from sdkiln.cli.output import CANCELLED, DONE, FAILED, Answer
from sdkiln.cli.preview import show_picture
from sdkiln.cli.progress import show_job
from sdkiln.jobs.follow import Follower
from sdkiln.jobs.job import Job
from sdkiln.jobs.queue import cancel
from sdkiln.jobs.view import JobView
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.findings import Finding

_CANCEL_PATIENCE = 10


def wait_for(jobs: list[Job]) -> list[Answer]:
    """Ctrl-C cancels them all."""
    followers = [Follower(job) for job in jobs]
    try:
        return [job_answer(follower.job, _show(follower)) for follower in followers]
    except KeyboardInterrupt:
        for job in reversed(jobs):  # the waiting ones first, or the runner would start the next
            cancel(job)
        with contextlib.suppress(KeyboardInterrupt):
            deadline = time.monotonic() + _CANCEL_PATIENCE
            while time.monotonic() < deadline and not all(follower.refresh().ended for follower in followers):
                time.sleep(0.05)
        return [replace(job_answer(each.job, each.refresh()), status=CANCELLED) for each in followers]


def _show(follower: Follower) -> JobView:
    view = show_job(follower)
    check, picture = view.result.check, view.result.picture
    for shown in [picture] if picture else check.pictures[:1] if check else []:
        show_picture(shown.path)
    return view


def job_answer(job: Job, view: JobView) -> Answer:
    result, kind = view.result, job.order().kind
    status = {"finished": DONE, "cancelled": CANCELLED}.get(view.state, FAILED)
    answer = Answer(status, list(view.findings), {"job": job.id, "state": view.state, "export": result.export})
    if kind == "generate":
        answer.fields["picture"] = result.picture
    else:
        answer.fields["check"] = result.check or Check("not-run", f"The job is {view.state}.")
    if view.state == "cancelled":
        fix = "Finished steps are kept for the next time."
        answer.findings.append(Finding("job-cancelled", "harmless", "The job was cancelled", fix=fix, severity="info"))
    if result.check:
        answer.lines += [f"Export:  {result.export}", *check_lines(result.check)]
    if picture := result.picture:
        answer.lines.append(f"Picture: {picture.path} ({picture.facts})")
    if status == FAILED and not result.check:
        answer.lines.append(f"Logs: {job.folder / 'logs'}")
    return answer


def check_lines(check: Check) -> list[str]:
    pictures = [f'Picture: {picture.path} ("{picture.prompt}")' for picture in check.pictures]
    return [*pictures, f"Check:   {check.status}. {check.reason}"]
