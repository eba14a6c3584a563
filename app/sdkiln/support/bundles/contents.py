"""The bundle's format. docs/support.md describes it."""

import contextlib
import json
from dataclasses import dataclass, field
from typing import Any

from sdkiln.jobs.view import JobView
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.records import Json

FORMAT, BUNDLE_VERSION = "sdkiln-bundle", 1
INDEX, SUMMARY, REPORT = "bundle.json", "summary.md", "report.html"
HARDWARE, PACKAGES, ENVIRONMENT, MODEL = "hardware.json", "packages.json", "environment.json", "model.json"
JOB_FOLDER = "job"
ORDER, JOURNAL = f"{JOB_FOLDER}/job.json", f"{JOB_FOLDER}/journal.jsonl"


@dataclass(frozen=True)
class Gap:
    """Something that could not be gathered or masked."""

    part: str
    reason: str


@dataclass(frozen=True)
class Index:
    format: str
    version: int
    created: str = ""
    sdkiln: str = ""
    job: str | None = None
    title: str = ""
    state: str | None = None
    outcome: str | None = None
    findings: list[Finding] = field(default_factory=list)  # the first is the verdict
    left_out: list[Gap] = field(default_factory=list)


@dataclass(frozen=True)
class Bundle:
    index: Index
    files: dict[str, str]

    def record(self, name: str) -> Json:
        """Parses one of the bundle's JSON files. Returns {} if it is missing or damaged."""
        value = plain_json(self.files.get(name, ""))
        return value if isinstance(value, dict) else {}

    def events(self) -> list[Json]:
        parsed = map(plain_json, self.files.get(JOURNAL, "").split("\n"))
        return [event for event in parsed if isinstance(event, dict) and isinstance(event.get("type"), str)]

    def view(self) -> JobView:
        view = JobView()
        for event in self.events():
            view.apply(event)
        return view


def plain_json(text: str) -> Any:
    """Parses untrusted JSON. Returns None if it is invalid, or holds NaN or a number too large for any job."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text, parse_int=_bounded_int, parse_float=_bounded_float, parse_constant=_bounded_float)
    return None


def _bounded_float(text: str) -> float:
    if not abs(number := float(text)) < 2**65:
        raise ValueError(text)
    return number


def _bounded_int(text: str) -> int:
    _bounded_float(text)
    return int(text)
