"""One attempt at a job: runs its steps under supervision and writes its journal."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sdkiln.jobs.history import read_history, remember
from sdkiln.jobs.job import Job, Order
from sdkiln.jobs.journal import BackgroundJournal
from sdkiln.jobs.recorder import Recorder
from sdkiln.jobs.supervisor import CancelledError, Oversight, Supervisor
from sdkiln.jobs.view import Step
from sdkiln.jobs.worker_call import WorkerCall
from sdkiln.machine.gpu_load import GpuMonitor
from sdkiln.support.diagnosis.exits import explain_failure
from sdkiln.system.launch import Launch
from sdkiln.system.paths import folder_bytes
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.records import Json, Record, from_json
from sdkiln_backends.protocol.steps import Request


class Session:
    def __init__(self, job: Job, order: Order, environment: Mapping[str, str]) -> None:
        self.job, self.environment, self.limits = job, environment, order.limits
        self._journal = BackgroundJournal(job.journal)
        self._history, self._gpus = read_history(), GpuMonitor(environment)
        self.latest_peaks = 0, 0  # of the step that was last done: its memory, and its rise in device memory
        queued = order.kind not in ("watch", "send")
        self._oversight = Oversight(job, order.limits, Recorder(self._journal), self.note, self._gpus.readings, queued)

    def close(self) -> None:
        self._gpus.close()
        self._journal.close()

    def plan(self, steps: Sequence[Step]) -> None:
        """Announces the steps to come. It may be called again as more becomes known."""
        self._journal.write("plan", steps=list(map(self._history.corrected, steps)))

    def note(self, finding: Finding) -> None:
        self._journal.write("finding", finding=finding)

    def record(self, event: Json) -> None:
        """For what is not a supervised command: a transfer, or another machine's journal."""
        fields = dict(event)
        self._journal.write(fields.pop("type"), **fields)

    def reuse(self, step: Step) -> None:
        self._journal.write("step-ended", step=step.id, state="reused")

    @contextlib.contextmanager
    def step(self, step: Step, folder: Path | None = None) -> Iterator[Supervisor]:
        """The step has failed if the block raises. `folder` is where it leaves its files."""
        if self.job.cancel_request.exists():
            raise CancelledError
        supervisor, started = Supervisor(self._oversight, self._history.corrected(step)), time.monotonic()

        def end(state: str) -> float:
            seconds = round(time.monotonic() - started, 2)
            self._journal.write("step-ended", step=step.id, state=state, seconds=seconds, peak=supervisor.peak_memory)
            return seconds

        self._journal.write("step-started", step=step.id)
        try:
            yield supervisor
        except BaseException as error:
            end("cancelled" if isinstance(error, CancelledError) else "failed")
            raise
        self.latest_peaks = supervisor.peak_memory, supervisor.device_memory_rise
        disk = folder_bytes(folder) if folder else 0
        remember(step, end("done"), supervisor.peak_memory, disk, supervisor.device_memory_rise)

    def run(
        self,
        step: Step,
        request: Request,
        answer: type[Record],
        folder: Path | None = None,
        launch: Launch | None = None,
        writes_to: Path | None = None,
    ) -> Record:
        """Runs the request in a worker, in `folder`. Raises KilnError with the first cause of a failure."""
        call = WorkerCall(self.job, step, request, launch or Launch())
        with self.step(step, folder) as supervisor:
            with call.opened(self.note) as events:
                ending = supervisor.run(call.command(self.environment, folder, writes_to), events.progress)
            if events.errors or not events.answers:
                reported = next(iter(events.errors), None)
                raise KilnError(explain_failure(reported, ending, step.title, self.job.log(step.id)))
            return from_json(answer, events.answers[0])
