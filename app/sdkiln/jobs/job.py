"""A job is a folder: what was asked for, a journal of what happened, and the workers' raw output."""

import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sdkiln.system.paths import home
from sdkiln_backends.protocol.records import Json, read_record, to_json, write_record

JOB_VERSION = 1
JobKind = Literal["export", "check", "generate"]


@dataclass(frozen=True)
class Order:
    version: int
    kind: JobKind
    title: str
    created: float
    work: Json


@dataclass(frozen=True)
class Job:
    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def journal(self) -> Path:
        return self.folder / "journal.jsonl"

    @property
    def lock(self) -> Path:
        """Held by the journal's one writer."""
        return self.folder / "lock"

    @property
    def cancel_request(self) -> Path:
        return self.folder / "cancel"

    @property
    def ticket(self) -> Path:
        """Exists while the job waits in the queue."""
        return queue_folder() / f"{self.id}.json"

    def log(self, step_id: str) -> Path:
        return self.folder / "logs" / f"{step_id}.log"

    def order(self) -> Order:
        return read_record(Order, self.folder / "job.json")


def jobs_folder() -> Path:
    return home() / "jobs"


def queue_folder() -> Path:
    return home() / "queue"


def create_job(kind: JobKind, title: str, work: object) -> Job:
    job = Job(jobs_folder() / f"{time.strftime('%y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
    (job.folder / "logs").mkdir(parents=True)
    write_record(job.folder / "job.json", Order(JOB_VERSION, kind, title, time.time(), to_json(work)))
    return job
