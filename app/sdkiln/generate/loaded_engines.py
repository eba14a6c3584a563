"""A worker that holds one export's engines. It dies with this process, and is watched as a job's step is."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sdkiln.exports.running import Runnable
from sdkiln.jobs.journal import EventReader
from sdkiln.jobs.supervision.guard import memory_alarm
from sdkiln.jobs.supervision.limits import DEFAULT_STALL_SECONDS
from sdkiln.jobs.supervision.output import OutputPump
from sdkiln.jobs.supervision.sample import Sample
from sdkiln.jobs.supervision.sampler import Sampler
from sdkiln.jobs.supervision.watchdog import Expectation, Verdict, judge
from sdkiln.machine.gpu_load import GpuMonitor
from sdkiln.support.diagnosis.exits import Ending, explain_failure
from sdkiln.system.paths import home, remove_tree
from sdkiln.system.processes import portable_environment
from sdkiln.system.tree import ProcessTree
from sdkiln_backends.protocol.drawing import ORDER_NAME, STOP_NAME, PictureOrder, StayLoaded
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.records import Json, write_record
from sdkiln_backends.protocol.sharing import when_free

_TITLE = "Draw the picture"


class LoadedEngines:
    def __init__(self, export: Runnable) -> None:
        self.export = export.folder
        self._inbox, self._log = Path(tempfile.mkdtemp(prefix="sdkiln-")), home() / "drawing.log"
        request_file, events_file = self._inbox / "request.json", self._inbox / "events.jsonl"
        request = StayLoaded(export.backends, export.folder, self._inbox)
        write_record(request_file, {"action": request.action, "request": request})
        environment = export.launch.environment(portable_environment())
        when_free(self._log.unlink, missing_ok=True)
        self._tree = ProcessTree(export.launch.command(request_file, events_file), self._inbox, environment, True)
        self._output = OutputPump(self._tree.pipes[0], self._log, lambda: False)
        self._events, self._gpus = EventReader(events_file), GpuMonitor(environment)
        self._samples: list[Sample] = []
        self._sampler: Sampler | None = None

    @property
    def alive(self) -> bool:
        return self._tree.status() is None

    def order(self, order: PictureOrder) -> None:
        when_free((self._inbox / STOP_NAME).unlink, missing_ok=True)
        self._samples, self._sampler = [], Sampler(self._tree.root, [order.out], None, self._gpus.readings)
        write_record(self._inbox / ORDER_NAME, order)

    def ask_to_stop(self) -> None:
        (self._inbox / STOP_NAME).touch()

    def news(self) -> Iterator[Json]:
        """Raises KilnError after the last event of a worker that has died."""
        status = self._tree.status()
        yield from self._events.new_events()
        if status is not None:
            self._output.finish()
            peak = max((sample.memory for sample in self._samples), default=0)
            killed = self._sampler.kernel_just_killed() if self._sampler else None
            ending = Ending(status, self._output.tail.decode(errors="replace"), peak, killed)
            raise KilnError(explain_failure(None, ending, _TITLE, self._log))

    def assess(self, progressed: bool) -> Verdict:
        """Call it about once a second while it draws. Raises KilnError if memory is about to run out."""
        assert self._sampler
        self._samples.append(self._sampler.take(self._output.count, progressed))
        if (alarm := memory_alarm(self._samples, _TITLE, None)) and alarm.severity == "error":
            raise KilnError(alarm)
        return judge(self._samples, Expectation(DEFAULT_STALL_SECONDS))

    def close(self) -> None:
        self._tree.end(self._sampler.processes if self._sampler else [])
        with contextlib.suppress(OSError):
            self._gpus.close()
        remove_tree(self._inbox)
