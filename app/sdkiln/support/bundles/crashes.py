"""Notices that the window or a job crashed, so that the next start can offer a bundle."""

import contextlib
import faulthandler
import os
import sys
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType

from sdkiln.jobs.follow import replay
from sdkiln.jobs.job import Job
from sdkiln.jobs.listing import JobSummary, list_jobs
from sdkiln.system.locks import holding, is_held
from sdkiln.system.paths import home
from sdkiln_backends.protocol.units import MIB

_CRASH_CODES = ("worker-crashed", "worker-killed", "killed-for-memory", "compiler-crashed", "unexpected-error")
_JOBS_LOOKED_AT = 20


@dataclass(frozen=True)
class Crash:
    sentence: str
    job: Job | None  # None where it was the window


def crash_log() -> Path:
    return _folder() / "crash.log"


@contextlib.contextmanager
def watch_window() -> Iterator[None]:
    """Keeps a marker file that only a clean exit from the block removes, and logs the stacks of a crash."""
    mark, usual_hook = _folder() / f"window-{os.getpid()}-{time.time_ns()}.open", sys.excepthook

    def record(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        with contextlib.suppress(OSError), crash_log().open("a", encoding="utf-8", errors="replace") as log:
            log.writelines([f"{time.ctime()}\n", *traceback.format_exception(error)])
        usual_hook(kind, error, trace)

    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):  # a full disk must not keep the window shut
            _folder().mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(holding(mark.with_suffix(".lock"), 1))
            mark.touch()
            overgrown = crash_log().exists() and crash_log().stat().st_size > MIB
            faulthandler.enable(cleanup.enter_context(crash_log().open("wb" if overgrown else "ab")))
            cleanup.callback(faulthandler.disable)
        sys.excepthook = record
        yield  # an exception leaves both the mark and the hook, which then records it
        sys.excepthook = usual_hook
        mark.unlink(missing_ok=True)
    mark.with_suffix(".lock").unlink(missing_ok=True)


def crash_to_offer() -> Crash | None:
    """Returns a crash that the user has not been told of yet, and marks it as seen."""
    with contextlib.suppress(OSError):
        marks = [mark for mark in _folder().glob("window-*.open") if not is_held(mark.with_suffix(".lock"))]
        for mark in marks:
            mark.unlink(missing_ok=True)
            mark.with_suffix(".lock").unlink(missing_ok=True)
        if crashed := _newly_crashed_jobs():
            return Crash(f'"{crashed[0].title}" ended unexpectedly.', crashed[0].job)
        return Crash("SD Kiln did not close normally last time.", None) if marks else None
    return None


def _newly_crashed_jobs() -> list[JobSummary]:
    record = _folder() / "seen-jobs.txt"
    seen = record.read_text("utf-8", "replace").split() if record.exists() else []
    # A resumed job has a longer journal, and may crash anew.
    ended = {
        f"{summary.id}:{summary.job.journal.stat().st_size}": summary
        for summary in list_jobs(_JOBS_LOOKED_AT)
        if summary.state in ("interrupted", "failed")
    }
    if list(ended) != seen:
        _folder().mkdir(parents=True, exist_ok=True)
        record.write_text("\n".join(ended), "utf-8")
    return [summary for key, summary in ended.items() if key not in seen and _crashed(summary)]


def _crashed(summary: JobSummary) -> bool:
    return summary.state == "interrupted" or any(each.code in _CRASH_CODES for each in replay(summary.job).findings)


def _folder() -> Path:
    return home() / "support"
