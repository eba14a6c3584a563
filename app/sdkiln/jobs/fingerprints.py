"""Lets a later bundle find a job's secret variables in its logs, without their values being kept."""

import hashlib
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sdkiln.jobs.job import Job
from sdkiln.system.secret_text import secret_values, spellings_of
from sdkiln_backends.protocol.records import read_record, write_record

_SHORTEST_LINE = 12


@dataclass(frozen=True)
class _Fingerprint:
    first: str  # its first character, so that only the places that have it need hashing
    length: int
    sha256: str


@dataclass(frozen=True)
class Fingerprints:
    salt: str
    marks: list[_Fingerprint]
    version: int = 1

    def found_in(self, text: str) -> Iterator[str]:
        for mark in self.marks:
            start = text.find(mark.first)
            while start >= 0:
                if _digest(self.salt, candidate := text[start : start + mark.length]) == mark.sha256:
                    yield candidate
                    break
                start = text.find(mark.first, start + 1)


def keep_fingerprints(job: Job, environment: Mapping[str, str]) -> None:
    """Each attempt has a file of its own, since it may be started from another shell."""
    salt, values = secrets.token_hex(16), secret_values(environment)
    lines = {line for value in values for line in value.splitlines() if len(line) >= _SHORTEST_LINE}
    forms = {form.strip() for value in values for form in spellings_of(value)} | lines
    if marks := [_Fingerprint(form[0], len(form), _digest(salt, form)) for form in forms if form]:
        write_record(job.folder / f"fingerprints-{salt[:8]}.json", Fingerprints(salt, marks), mode=0o600)


def fingerprints_of(job: Job) -> list[Fingerprints]:
    return [read_record(Fingerprints, path) for path in job.folder.glob("fingerprints-*.json")]


def _digest(salt: str, text: str) -> str:
    return hashlib.sha256((salt + text).encode(errors="replace")).hexdigest()
