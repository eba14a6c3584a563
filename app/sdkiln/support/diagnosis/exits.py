"""Explains a process that ended without saying why."""

import re
import signal
from dataclasses import dataclass, replace
from pathlib import Path

from sdkiln_backends.protocol.findings import MEMORY_ADVICE, Finding, file_too_large
from sdkiln_backends.protocol.units import bytes_text

_SIGILL, _SIGKILL, _SIGBUS, _SIGXFSZ = 4, 9, 7, 25
_WINDOWS_ILLEGAL_INSTRUCTION = 0xC000001D
_CRASHES = {4: "SIGILL", 6: "SIGABRT", 8: "SIGFPE", 11: "SIGSEGV"}
_WINDOWS_CRASHES = {0xC0000005: "an access violation", 0xC000001D: "an illegal instruction", 0xC0000409: "an abort"}
_WINDOWS_OUT_OF_MEMORY = (0xC0000017, 0xC000012D)
_VAGUE_CODES = ("build-failed", "worker-crashed", "engine-run-failed", "cuda-error")
_NATIVE_LIBRARY = re.compile("cannot open shared object|DLL load failed")
_AGAIN = "Resume the job: its finished steps are kept."


@dataclass(frozen=True)
class Ending:
    status: int  # a signal is negative
    output: str  # the last part of its output
    peak_memory: int
    kernel_killed: bool | None  # whether the kernel had just killed a process for memory; None if it does not say


def explain_failure(reported: Finding | None, ending: Ending, step: str, log: Path) -> Finding:
    """Names a failed step's cause: the worker's `reported` error or its exit, or the log's if that one is vague."""
    own = reported or _explain_exit(ending, step, log.parent)
    # What stopped a process from outside is not in its log.
    from_outside = not reported and ending.status < 0 and -ending.status not in _CRASHES
    return own if from_outside else with_logged_cause(own, step, log, ending.output, reported is not None)


def with_logged_cause(own: Finding, step: str, log: Path, output: str = "", reported: bool = True) -> Finding:
    """Puts the cause that a step's log states in place of a finding that is only a guess from an exception or an exit.

    Vendors' libraries print the cause and raise something vague, so this serves every backend's builds and runs.
    """
    if not (_is_vague(own) or own.category == "compiler-bug"):
        return own
    try:
        return _with_cause_from_log(own, output or own.evidence, step, log, reported)
    except (ImportError, OSError):  # a broken install or a lost log must not hide the failure itself
        return own


def _is_vague(own: Finding) -> bool:
    if own.code == "package-broken":  # a library of the system's is not mended by repairing SD Kiln
        return bool(_NATIVE_LIBRARY.search(own.evidence))
    return own.category == "unknown" or own.code in _VAGUE_CODES


def _with_cause_from_log(own: Finding, output: str, step: str, log: Path, reported: bool) -> Finding:
    from sdkiln.support.diagnosis.step_logs import explain_step
    from sdkiln.support.diagnosis.weighing import Weight

    read = explain_step(log, output)
    cause = read.findings[0]
    if (own.category, cause.category) == ("engine-mismatch", "shape-out-of-range"):
        return own  # SD Kiln only sends shapes that the manifest allows, so the engine is at fault and not the size
    # A backend's own account of its compiler's bug stands, unless the log shows that it was no bug at all.
    is_news = _is_vague(own) or cause.category != own.category
    if (read.weight == Weight.CAUSE and is_news) or (read.weight == Weight.SYMPTOM and own.category == "unknown"):
        evidence = "\n".join([f'"{step}" failed.', cause.evidence, *read.facts.lines])
        return replace(cause, evidence=evidence, component=own.component).offering(*own.remedies)
    already_quoted = cause.evidence.partition(": ")[2][:40] in own.evidence
    if read.weight == Weight.UNEXPLAINED and not (reported or already_quoted):
        return replace(own, evidence=f"{own.evidence}\nThe most likely error is at {cause.evidence}")
    return own


def _explain_exit(ending: Ending, step: str, logs: Path) -> Finding:
    status, tail = ending.status, _last_lines(ending.output)
    last_words = f" Its last output:\n{tail}" if tail else ""
    reached = f"It had reached {bytes_text(ending.peak_memory)}."
    if ending.kernel_killed:
        title = f'The system killed "{step}" because memory ran out'
        evidence = f"The kernel counted the kill. {reached}"
        return Finding("killed-for-memory", "host-memory", title, evidence, MEMORY_ADVICE)
    if status in _WINDOWS_OUT_OF_MEMORY:
        title = f'"{step}" ran out of memory'
        return Finding("out-of-memory", "host-memory", title, reached + last_words, MEMORY_ADVICE)
    if status == -_SIGKILL:
        cause = "The kernel did not do it for memory, so a person or a program did, such as earlyoom or systemd-oomd."
        evidence = f"It got SIGKILL. {'Lack of memory is the usual cause.' if ending.kernel_killed is None else cause}"
        fix = f"{_AGAIN} If it happens again, free some memory."
        return Finding("worker-killed", "unknown", f'"{step}" was killed', f"{evidence} {reached}", fix)
    if status == -_SIGXFSZ:
        return file_too_large(f'"{step}" got SIGXFSZ.')
    if status == -_SIGBUS:
        evidence = "It got SIGBUS: a file that it was reading shrank or became unreadable."
        fix = "Check that the model is not being replaced and that its drive is sound, then try again."
        return Finding("worker-lost-file", "model-access", f'"{step}" lost a file that it was reading', evidence, fix)
    if crash := _CRASHES.get(-status) or _WINDOWS_CRASHES.get(status):
        if status in (-_SIGILL, _WINDOWS_ILLEGAL_INSTRUCTION):  # another way of building would meet the same CPU
            title, fix = f'"{step}" used an instruction that this CPU lacks', "Use a newer machine, or another release."
            return Finding("cpu-too-old", "unsupported-hardware", title, f"It ended with {crash}.{last_words}", fix)
        evidence = f"It ended with {crash}.{last_words}"
        fix = f"Try again, then with other settings. Its log is in {logs}"
        return Finding("worker-crashed", "compiler-bug", f'"{step}" crashed', evidence, fix)
    if status < 0:
        name = {known.value: known.name for known in signal.Signals}.get(-status, f"signal {-status}")
        return Finding("worker-stopped", "unknown", f'"{step}" was stopped from outside', f"It got {name}.", _AGAIN)
    evidence = f"It ended with status {status}.{last_words}"
    return Finding("worker-failed", "unknown", f'"{step}" failed', evidence, f"Its log is in {logs}")


def _last_lines(output: str) -> str:
    output = output.partition("Fatal Python error")[0]  # what follows is a dump of every thread
    return "\n".join([line[:300] for line in re.split(r"[\r\n]+", output) if line.strip()][-6:])
