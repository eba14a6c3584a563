"""The desktop notification at a job's end. The runner sends it, so it also comes when the window is closed."""

from collections.abc import Mapping
from pathlib import Path

from sdkiln.jobs.follow import replay
from sdkiln.jobs.job import Job
from sdkiln.system.desktop import notify
from sdkiln.system.settings import read_settings


def ask_for_announcement(job: Job) -> None:
    _request(job).touch()


def announce_end(job: Job, environment: Mapping[str, str]) -> None:
    """Notifies the desktop that a job has ended, if a window has shown it. A terminal shows the end itself."""
    if not (_request(job).exists() and read_settings().notify) or (view := replay(job)).state == "cancelled":
        return
    check = view.result.check
    cause = next((f"{finding.title}." for finding in view.findings if finding.severity == "error"), "")
    if view.state != "finished":
        title, detail = "A job has failed", cause
    elif check:
        title, detail = "Your export is ready" if check.status == "passed" else "Built, but not yet run", check.reason
    else:
        title, detail = "A job has finished", view.result.summary
    notify(title, f"{job.order().title}\n{detail}".strip(), environment)


def _request(job: Job) -> Path:
    return job.folder / "announce"
