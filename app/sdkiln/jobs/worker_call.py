"""One request to a worker: the files that carry it there, and the events that come back."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sdkiln.jobs.job import Job
from sdkiln.jobs.journal import EventReader
from sdkiln.jobs.supervisor import Command
from sdkiln.jobs.view import Step
from sdkiln.system.launch import Launch
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.records import from_json, write_record
from sdkiln_backends.protocol.sharing import when_free
from sdkiln_backends.protocol.steps import STEP_LOG_VARIABLE, Request


class WorkerEvents:
    def __init__(self, path: Path, note: Callable[[Finding], None]) -> None:
        self._reader, self._note = EventReader(path), note
        self.answers: list[Any] = []
        self.errors: list[Finding] = []

    def progress(self, _: Sequence[object]) -> tuple[float, str] | None:
        latest = None
        for event in self._reader.new_events():
            if event["type"] == "progress":
                latest = event["fraction"], event["label"]
            elif event["type"] == "result":
                self.answers.append(event["result"])
            elif (finding := from_json(Finding, event["finding"])).severity == "error":
                self.errors.append(finding)
            else:
                self._note(finding)
        return latest


@dataclass(frozen=True)
class WorkerCall:
    job: Job
    step: Step
    request: Request
    launch: Launch
    lane: str = ""  # tells its files from those of a call that runs beside it

    def command(self, environment: Mapping[str, str], folder: Path | None, writes_to: Path | None = None) -> Command:
        return Command(
            words=self.launch.command(*self._files),
            folder=folder or self.job.folder,
            environment=self.launch.environment(environment, self.request.online)
            | {STEP_LOG_VARIABLE: str(self.job.log(self.step.id))},
            volumes=[self.job.folder, *filter(None, (folder, writes_to))],
        )

    @contextlib.contextmanager
    def opened(self, note: Callable[[Finding], None]) -> Iterator[WorkerEvents]:
        request_file, events_file = self._files
        when_free(events_file.unlink, missing_ok=True)
        try:
            write_record(request_file, {"action": self.request.action, "request": self.request})
            yield WorkerEvents(events_file, note)
        finally:
            for path in self._files:
                when_free(path.unlink, missing_ok=True)

    @property
    def _files(self) -> tuple[Path, Path]:
        return self.job.folder / f"{self.lane}request.json", self.job.folder / f"{self.lane}events.jsonl"
