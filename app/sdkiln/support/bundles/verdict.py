"""Gives a verdict on a job, even one that is still running or whose journal just stops."""

import contextlib
from dataclasses import replace

from sdkiln.jobs.follow import replay
from sdkiln.jobs.job import Job
from sdkiln.jobs.queue import is_alive
from sdkiln.jobs.supervision.sample import Sample
from sdkiln.jobs.supervision.watchdog import is_short_of_memory
from sdkiln.jobs.view import JobView
from sdkiln.support.diagnosis.step_logs import explain_step
from sdkiln.support.diagnosis.weighing import Weight
from sdkiln_backends.protocol.findings import DISK_ADVICE, MEMORY_ADVICE, Finding, most_important_first
from sdkiln_backends.protocol.units import MIB, bytes_text

_NEARLY_FULL_DISK = 16 * MIB
_STATES = {
    "queued": "The job was waiting for its turn",
    "running": "The job was still running",
    "finished": "The job finished",
    "cancelled": "The job was cancelled",
}


def judge_job(job: Job) -> JobView:
    """Returns the job's view, whose first finding is always there and is the verdict. It starts no process."""
    view = replay(job)
    if not view.ended and not _may_be_alive(job):
        view = replay(job)  # it may have ended between the two looks
        if not view.ended:
            view.interrupt(_interruption(job, view))
    if view.state == "running":  # drop earlier hangs: the job has moved on, or the alarm reports it
        others = [finding for finding in view.findings if finding.category != "hang"]
        view.findings = [_alarm(view), *others] if view.alarming else others
    if view.state == "finished":
        view.findings = [replace(finding, severity="info") for finding in view.findings]
    if not any(finding.severity == "error" for finding in view.findings):
        view.findings.insert(0, _state(view))
    view.findings = most_important_first(view.findings)
    return view


def _may_be_alive(job: Job) -> bool:
    with contextlib.suppress(OSError):
        return is_alive(job)
    return False


def _state(view: JobView) -> Finding:
    if title := _STATES.get(view.state):
        evidence = " ".join((f"{view.activity}.", view.sentence)) if view.current else view.result.summary
        return Finding(f"job-{view.state}", "harmless", title, evidence, severity="info")
    return Finding("job-failed", "unknown", "The job failed, and its journal does not say why", fix="See its logs.")


def _alarm(view: JobView) -> Finding:
    assert view.verdict
    condition, step = view.verdict.condition, view.current.step.title if view.current else "A step"
    if condition == "paging":
        return Finding("thrashing", "host-memory", f'"{step}" is short of memory', view.sentence, MEMORY_ADVICE)
    told = [finding for finding in view.findings if finding.category == "hang"]
    states = {"stuck": "is stuck", "maybe-stuck": "is idle, and may be stuck"}
    title = f'"{step}" {states.get(condition, "has gone too long without progress")}'
    stacks = told[-1].evidence.partition("\n")[2] if told else ""
    fix = "The stacks show where it waits. Cancel and resume it, which keeps its finished steps."
    return Finding(condition, "hang", title, f"{view.sentence}\n{stacks}".strip(), fix)


def _interruption(job: Job, view: JobView) -> Finding:
    """Infers why a job was interrupted from its last sample and its log, which are all that is left."""
    last, resume = view.sample or Sample(), "Then resume it, which keeps its finished steps."
    during = f' during "{view.current.step.title}"' if view.current else ""
    with contextlib.suppress(OSError):  # a log that cannot be read must not cost the verdict
        read = explain_step(job.log(view.current.step.id), "") if view.current else None
        if read and read.weight == Weight.CAUSE:
            return read.findings[0]
    if last.disk_free is not None and last.disk_free < _NEARLY_FULL_DISK:
        evidence = f"At the last sample {bytes_text(last.disk_free)} of disk was free."
        title = f"The job stopped{during}, most likely because the disk was full"
        return Finding("disk-full", "disk-space", title, evidence, f"{DISK_ADVICE} {resume}")
    if last.memory_total and is_short_of_memory(last):
        evidence = f"It was using {bytes_text(last.memory)}, and {bytes_text(last.memory_available)} was left."
        title = f"The job stopped{during}, most likely because memory ran out"
        return Finding("out-of-memory", "host-memory", title, evidence, f"{MEMORY_ADVICE} {resume}")
    evidence = "The process that ran it was killed, or the machine stopped."
    evidence += " Its last sample shows no lack of memory or disk." if view.sample else ""
    fix = f"Resume it, which keeps its finished steps: sdkiln resume {job.id}"
    return Finding("job-interrupted", "unknown", f"The job was interrupted{during}", evidence, fix)
