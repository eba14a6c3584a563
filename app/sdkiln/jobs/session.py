"""One attempt at a job: runs its steps in workers and writes its journal."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sdkiln.diagnosis.exits import explain_exit
from sdkiln.jobs.job import Job
from sdkiln.jobs.journal import EventReader, Journal
from sdkiln.jobs.view import Step
from sdkiln.system.tree import ProcessTree
from sdkiln_backends.protocol import worker
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.records import Record, from_json, write_record
from sdkiln_backends.protocol.steps import ACTIONS

_POLL_SECONDS = 0.05
_WORKER_VARIABLES = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
}


class CancelledError(Exception):
    pass


class Session:
    def __init__(self, job: Job, environment: Mapping[str, str]) -> None:
        self.job, self.journal = job, Journal(job.journal)
        self._environment = {**environment, **_WORKER_VARIABLES}

    def plan(self, steps: list[Step]) -> None:
        """Announces the steps to come. It may be called again as more becomes known."""
        self.journal.write("plan", steps=steps)

    def note(self, finding: Finding) -> None:
        self.journal.write("finding", finding=finding)

    def reuse(self, step: Step) -> None:
        self.journal.write("step-ended", step=step.id, state="reused")

    def run(
        self,
        step: Step,
        request: object,
        answer: type[Record],
        folder: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> Record:
        """Runs the request in a worker, in `folder`. Raises KilnError with the first cause of a failure."""
        self._stop_if_cancelled()
        started, state = time.monotonic(), "failed"
        self.journal.write("step-started", step=step.id)
        try:
            result = from_json(answer, self._run_worker(step, request, folder or self.job.folder, variables or {}))
            state = "done"
        finally:
            self.journal.write("step-ended", step=step.id, state=state, seconds=round(time.monotonic() - started, 2))
        return result

    def _run_worker(self, step: Step, request: object, folder: Path, variables: Mapping[str, str]) -> Any:
        request_file, events_file = self.job.folder / "request.json", self.job.folder / "events.jsonl"
        write_record(request_file, {"action": ACTIONS[type(request)], "request": request})
        events_file.unlink(missing_ok=True)
        events, answers, errors = EventReader(events_file), [], []
        command = [sys.executable, worker.__file__, str(request_file), str(events_file)]
        with self.job.log(step.id).open("ab") as log:
            tree = ProcessTree(command, folder, {**self._environment, **variables}, log)
        try:
            status = None
            while status is None:
                time.sleep(_POLL_SECONDS)
                self._stop_if_cancelled()
                status = tree.status()  # before reading, so that no last event is missed
                for event in events.new_events():
                    if event["type"] == "progress":
                        self.journal.write("progress", step=step.id, fraction=event["fraction"], label=event["label"])
                    elif event["type"] == "result":
                        answers.append(event["result"])
                    elif (finding := from_json(Finding, event["finding"])).severity == "error":
                        errors.append(finding)
                    else:
                        self.note(finding)
        finally:
            tree.end()
            request_file.unlink(missing_ok=True)
            events_file.unlink(missing_ok=True)
        if errors or not answers:
            raise KilnError(errors[0] if errors else explain_exit(status, step.title, self.job.log(step.id)))
        return answers[0]

    def _stop_if_cancelled(self) -> None:
        if self.job.cancel_request.exists():
            raise CancelledError
