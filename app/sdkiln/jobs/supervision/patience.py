"""Decides what to do about a step that is stuck or overdue."""

from dataclasses import dataclass
from pathlib import Path

from sdkiln.jobs.supervision.limits import Limits
from sdkiln.jobs.supervision.watchdog import Expectation, Verdict
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.units import duration_text

# As multiples of the stall time. By default: ten minutes, and an hour.
KEEP_WAITING_STALLS, _QUEUE_PATIENCE_STALLS = 5, 30
_ADVICE = {
    "stuck": "Resume it to try again. If it waits that long on purpose, raise the stall time (--stall-after).",
    "overdue": "Try a smaller size or another compiler release, or resume it with more time (--give-up-after).",
    "maybe-stuck": "It was left running. If the stacks show a wait that will never end, cancel it.",
}
_TITLES = {
    "stuck": "got stuck",
    "overdue": "went too long without progress",
    "maybe-stuck": "was idle, and may have been stuck",
}


@dataclass(frozen=True)
class Attendance:
    attended: bool
    others_wait: bool
    told_to_wait: bool


def reason_to_stop(
    verdict: Verdict, silent_seconds: float, expected: Expectation, limits: Limits, attendance: Attendance
) -> str | None:
    if limits.give_up_seconds and silent_seconds >= limits.give_up_seconds:
        return f"It reached your limit of {duration_text(limits.give_up_seconds)} without progress."
    if attendance.attended or attendance.told_to_wait:
        return None
    if verdict.condition == "stuck":
        return "Nobody was attending, so it was stopped."
    generous = max(_QUEUE_PATIENCE_STALLS * limits.stall_seconds, 2 * expected.overdue_seconds)
    if attendance.others_wait and not limits.give_up_seconds and silent_seconds >= generous:
        return "Other jobs were waiting and nobody was attending, so it was stopped."
    return None


def hang_finding(step: str, verdict: Verdict, stacks: str, stack_file: Path, stopped_because: str | None) -> Finding:
    only_doubted = verdict.condition == "maybe-stuck" and not stopped_because
    kind = verdict.condition if verdict.condition == "stuck" or only_doubted else "overdue"
    evidence = "\n".join(filter(None, (f"{verdict.sentence} {stopped_because or ''}".strip(), stacks)))
    fix = f"{_ADVICE[kind] if stopped_because or only_doubted else ''} The whole stacks are in {stack_file}".lstrip()
    title = f'"{step}" {_TITLES[kind]}'
    return Finding(kind, "hang", title, evidence, fix, "error" if stopped_because else "warning")
