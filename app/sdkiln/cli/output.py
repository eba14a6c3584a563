"""A command's answer, as text or as one JSON object."""

import contextlib
import errno
import json
import os
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from sdkiln_backends.protocol.findings import Finding, most_important_first
from sdkiln_backends.protocol.records import from_json, to_json

DONE, FAILED, REFUSED, CANCELLED = 0, 1, 2, 130
_LABELS = {"error": ("Error", "1;31"), "warning": ("Warning", "1;33"), "info": ("Note", "1")}


@dataclass
class Answer:
    status: int = DONE
    findings: list[Finding] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)  # for --json
    lines: list[str] = field(default_factory=list)  # for people


def combined(answers: list[Answer], **fields: Any) -> Answer:
    """Merges several jobs' answers. The top-level JSON keys are the first job's."""
    statuses = {answer.status for answer in answers}
    status = CANCELLED if CANCELLED in statuses else FAILED if len(statuses) > 1 else answers[0].status
    findings = [finding for answer in answers for finding in answer.findings]
    return Answer(status, findings, answers[0].fields | fields, [line for answer in answers for line in answer.lines])


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Formats rows as lines with their columns aligned."""
    texts = [list(map(str, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in texts]


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()


def printable(text: str) -> str:
    """Replaces control characters, which file names and logs can hold and a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


@contextlib.contextmanager
def writing_to(stream: IO[Any]) -> Iterator[None]:
    """Flushes what the block wrote. It is no error if the reader has gone, as `head` does: the rest is dropped."""
    try:
        yield
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would try again at exit
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # the second is how Windows says it
            raise


def flush_output() -> None:
    """Flushes what others have printed, such as argparse's help."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with contextlib.suppress(OSError), writing_to(stream):
            pass


def print_answer(answer: Answer, as_json: bool, export: str) -> None:
    """Prints the answer. `export` is the folder to name in the commands that its findings suggest."""
    findings = most_important_first(answer.findings)
    if as_json:
        _print(json.dumps(_with_commands(to_json({**answer.fields, "findings": findings}), export), indent=2))
        return
    for finding in findings:
        print_finding(finding, export)
    if answer.lines:
        _print(printable("\n".join(answer.lines)))


def _print(text: str, to_stderr: bool = False) -> None:
    if stream := sys.stderr if to_stderr else sys.stdout:  # a program with no console has neither
        with writing_to(stream):
            print(text, file=stream)


def _with_commands(value: Any, export: str) -> Any:
    """Adds the commands to the `fix` of every finding in the JSON."""
    if isinstance(value, list):
        return [_with_commands(item, export) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("remedies") and "fix" in value:
        return value | {"fix": from_json(Finding, value).advice(export)}
    return {key: _with_commands(item, export) for key, item in value.items()}


def print_finding(finding: Finding, export: str = "EXPORT") -> None:
    label, colour = _LABELS[finding.severity]
    label = f"\x1b[{colour}m{label}\x1b[0m" if _in_colour() else label
    details = "\n".join(filter(None, (finding.evidence, finding.advice(export))))
    text = f"{finding.title} [{finding.code}]\n{textwrap.indent(details, '  ')}".rstrip()
    _print(f"{label}: {printable(text)}", to_stderr=True)


def _in_colour() -> bool:
    if not sys.stderr.isatty():
        return False
    from rich.console import Console

    console = Console(stderr=True)
    return bool(console.color_system) and not (console.no_color or console.legacy_windows)
