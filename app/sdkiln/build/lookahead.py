"""Does small tasks on a spare core while a long one runs.

It only ever fills the cache. A task that fails or dawdles here is done again in its turn, under supervision, and that
attempt is the one that the user hears of.
"""

import contextlib
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from sdkiln.build.cache import Cache
from sdkiln.build.tasks import Task, Tasks
from sdkiln.jobs.history import CostedStep
from sdkiln.jobs.session import Session
from sdkiln.jobs.worker import Worker
from sdkiln.machine.memory import MemoryGauge
from sdkiln.support.diagnosis.exits import Ending
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.records import RecordError, from_json
from sdkiln_backends.protocol.units import MIB

WORTHWHILE_MODEL_BYTES = 256 * MIB  # a smaller model's steps end too soon to hide another
_MEMORY_MARGIN, _POLL_SECONDS = 1.25, 0.05
_PATIENCE_FACTOR, _LEAST_PATIENCE = 2, 10


class Lookahead:
    def __init__(self, session: Session, tasks: Tasks) -> None:
        self._session, self._tasks, self._cache = session, tasks, Cache()
        self._executor, self._stop = ThreadPoolExecutor(1), threading.Event()
        self._begun: dict[str, Future[float | None]] = {}

    def has_room(self, long: CostedStep, small: list[CostedStep]) -> bool:
        """Whether `small` may run beside `long`. The guards see only `long`, so it needs spare memory and no limit."""
        uncertain = any(step.rough or step.device_memory_bytes for step in (long, *small))
        if not small or uncertain or self._session.limits.memory_bytes:
            return False
        needed = long.memory_bytes + max(step.memory_bytes for step in small)
        model_bytes = sum(piece.length for part in self._tasks.parts.values() for piece in part.pieces)
        return (
            self._tasks.plan.host.computer.cores >= 2
            and model_bytes >= WORTHWHILE_MODEL_BYTES
            and MemoryGauge().read().available > _MEMORY_MARGIN * needed
        )

    def begin(self, tasks: list[Task[Any]]) -> None:
        for task in tasks:
            if not self.holds(task):
                self._begun[task.key] = self._executor.submit(self._make, task)

    def holds(self, task: Task[Any]) -> bool:
        return task.key in self._begun

    def claim(self, task: Task[Any]) -> float | None:
        """Waits for a begun task. Returns its seconds once it is cached, or None if the caller must do it."""
        made = self._begun.pop(task.key)
        deadline = time.monotonic() + _LEAST_PATIENCE + _PATIENCE_FACTOR * task.step.seconds
        while not wait([made], _POLL_SECONDS).done:
            if time.monotonic() > deadline or self._session.job.cancel_request.exists():
                self._stop.set()
        return made.result()

    def close(self) -> None:
        self._stop.set()
        self._executor.shutdown()

    def _make(self, task: Task[Any]) -> float | None:
        if self._stop.is_set():
            return None
        started, job, warnings, status = time.monotonic(), self._session.job, list[object](), None
        with (
            contextlib.suppress(OSError, KilnError, RecordError),
            self._cache.making(task.key) as folder,
            tempfile.TemporaryDirectory(dir=job.folder, ignore_cleanup_errors=True) as scratch,
            contextlib.closing(Worker(task.launch, self._session.environment, Path(scratch))) as worker,
        ):
            worker.send(task.request, folder, job.log(task.step.id))
            while status is None and not self._stop.is_set():
                status = worker.wait(_POLL_SECONDS)
            worker.news(warnings.append)
            if status == 0 and not warnings and self._tasks.stamp_files() == self._tasks.file_stamps:
                answer = worker.answer(Ending(status, worker.last_output, 0, None), task.step.title)
                self._cache.commit(task.key, from_json(task.answer, answer))
                return round(time.monotonic() - started, 2)
        return None
