"""Explains a process that ended without saying why."""

import re
import signal
from pathlib import Path

from sdkiln_backends.protocol.findings import MEMORY_ADVICE, Finding

_SIGKILL, _SIGBUS = 9, 7
_CRASHES = {4: "SIGILL", 6: "SIGABRT", 8: "SIGFPE", 11: "SIGSEGV"}
_WINDOWS_CRASHES = {0xC0000005: "an access violation", 0xC000001D: "an illegal instruction", 0xC0000409: "an abort"}
_WINDOWS_OUT_OF_MEMORY = (0xC0000017, 0xC000012D)


def log_tail(log: Path, lines: int = 6) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - 16_384))
            text = file.read().decode(errors="replace")
    except OSError:
        return ""
    text = text.partition("Fatal Python error")[0]  # what follows is a dump of every thread
    return "\n".join([line[:300] for line in re.split(r"[\r\n]+", text) if line.strip()][-lines:])


def explain_exit(status: int, step: str, log: Path) -> Finding:
    tail = log_tail(log)
    last_words = f" Its last output:\n{tail}" if tail else ""
    if status in _WINDOWS_OUT_OF_MEMORY or "bad_alloc" in tail:
        title = f'The machine ran out of memory during "{step}"'
        return Finding("out-of-memory", "host-memory", title, last_words.strip(), MEMORY_ADVICE)
    if status == -_SIGKILL:
        evidence = "It got SIGKILL. Unless someone ended it, the system did so because memory ran out."
        return Finding("worker-killed", "host-memory", f'"{step}" was killed', evidence, MEMORY_ADVICE)
    if status == -_SIGBUS:
        evidence = "It got SIGBUS: a file that it was reading shrank or became unreadable."
        fix = "Check that the model is not being replaced and that its drive is sound, then try again."
        return Finding("worker-lost-file", "model-access", f'"{step}" lost a file that it was reading', evidence, fix)
    if cause := _CRASHES.get(-status) or _WINDOWS_CRASHES.get(status):
        fix = f"Try again, then try another size or precision. The whole log is {log}"
        return Finding(
            "worker-crashed", "compiler-bug", f'"{step}" crashed', f"It ended with {cause}.{last_words}", fix
        )
    if status < 0:
        name = {known.value: known.name for known in signal.Signals}.get(-status, f"signal {-status}")
        title = f'"{step}" was stopped from outside'
        return Finding("worker-stopped", "unknown", title, f"It got {name}.", "Try again: finished steps are kept.")
    evidence = f"It ended with status {status}.{last_words}"
    return Finding("worker-failed", "unknown", f'"{step}" failed', evidence, f"The whole log is {log}")
