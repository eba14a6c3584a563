"""Draws picture after picture with engines that stay loaded, and gives the device up whenever a job wants it."""

import contextlib
import queue
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from sdkiln.exports.running import PictureOptions, picture_settings, runnable_export
from sdkiln.generate.history import keep_picture, picture_path
from sdkiln.generate.loaded_engines import LoadedEngines
from sdkiln.jobs.device_lock import job_claim, loaded_lock
from sdkiln.jobs.queue import LOCK_PATIENCE
from sdkiln.system.locks import holding, is_held
from sdkiln.system.paths import home
from sdkiln_backends.protocol.drawing import Drawn, PictureOrder
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.manifest import read_manifest
from sdkiln_backends.protocol.records import from_json

_POLL_SECONDS, _IDLE_POLL_SECONDS, _SAMPLE_SECONDS = 0.05, 0.25, 1.0
_STOPPING_PATIENCE = 3.0  # after which the worker is killed, and the engines with it
_CLOSING_PATIENCE = 1.0  # for tidying up; the worker dies with this process in any case
_IDLE_SECONDS = 15 * 60


@dataclass
class Drawing:
    """One picture on its way. Another thread may read it at any time."""

    export: Path
    options: PictureOptions
    fraction: float = 0.0
    label: str = "Starting"
    warnings: list[Finding] = field(default_factory=list)
    outcome: Future[Drawn | None] = field(default_factory=Future)  # None if it was stopped
    stop: threading.Event = field(default_factory=threading.Event)


class _DeviceWantedError(Exception):
    pass


class Generator:
    """One thread does all the work, since a lock belongs to the thread that took it."""

    def __init__(self) -> None:
        self._asked: queue.Queue[Drawing | threading.Event | None] = queue.Queue()
        self._engines: LoadedEngines | None = None
        self._held = contextlib.ExitStack()
        self._latest: Drawing | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def loaded(self) -> Path | None:
        return engines.export if (engines := self._engines) else None

    def draw(self, export: Path, options: PictureOptions) -> Drawing:
        self._stop_latest()
        self._latest = drawing = Drawing(export, options)
        self._asked.put(drawing)
        return drawing

    def unload(self) -> threading.Event:
        """The event is set once the engines' files and memory are free."""
        self._stop_latest()
        self._asked.put(done := threading.Event())
        return done

    def close(self) -> None:
        self._stop_latest()
        self._asked.put(None)
        self._thread.join(_CLOSING_PATIENCE)

    def _stop_latest(self) -> None:
        if self._latest:
            self._latest.stop.set()

    def _serve(self) -> None:
        while (asked := self._next()) is not None:
            if isinstance(asked, threading.Event):
                self._unload()
                asked.set()
                continue
            try:
                asked.outcome.set_result(self._draw(asked))
            except Exception as error:
                self._unload()
                asked.outcome.set_exception(error)
        self._unload()

    def _next(self) -> Drawing | threading.Event | None:
        idle_until = time.monotonic() + _IDLE_SECONDS
        while self._engines:
            with contextlib.suppress(queue.Empty):
                return self._asked.get(timeout=_IDLE_POLL_SECONDS)
            if time.monotonic() > idle_until or not self._engines.alive or _is_wanted_elsewhere():
                self._unload()
        return self._asked.get()

    def _draw(self, drawing: Drawing) -> Drawn | None:
        manifest = read_manifest(drawing.export)
        settings = picture_settings(drawing.options, manifest)
        order = PictureOrder(settings, picture_path(drawing.export, manifest, settings.seed, datetime.now()))
        home().mkdir(parents=True, exist_ok=True)
        with holding(_picture_claim(), LOCK_PATIENCE):
            while not drawing.stop.is_set():
                try:
                    self._load(drawing)
                    drawn = self._follow(drawing, order)
                except _DeviceWantedError:
                    self._unload()
                    drawing.fraction, drawing.label = 0, "A job has the device. This is drawn when it has ended."
                    drawing.stop.wait(_SAMPLE_SECONDS)  # long enough not to slip in between two jobs' claims
                else:
                    return keep_picture(drawn) if drawn else None
        return None

    def _load(self, drawing: Drawing) -> None:
        if is_held(job_claim()):
            raise _DeviceWantedError
        if not (self._engines and self._engines.export == drawing.export and self._engines.alive):
            self._unload()
            drawing.label = "Loading the engines"
            runnable = runnable_export(drawing.export)
            if not self._held.enter_context(holding(loaded_lock(), LOCK_PATIENCE)):
                raise _DeviceWantedError
            self._engines = self._held.enter_context(contextlib.closing(LoadedEngines(runnable)))

    def _follow(self, drawing: Drawing, order: PictureOrder) -> Drawn | None:
        engines, progressed, sampled, kill_at = self._engines, False, time.monotonic(), float("inf")
        assert engines
        engines.order(order)
        while time.monotonic() < kill_at:
            time.sleep(_POLL_SECONDS)
            for event in engines.news():
                if event["type"] in ("drawn", "stopped"):
                    return from_json(Drawn, event["drawn"]) if "drawn" in event else None
                if event["type"] == "progress":
                    drawing.fraction, drawing.label, progressed = event["fraction"], event["label"], True
                elif (finding := from_json(Finding, event["finding"])).severity == "error":
                    raise KilnError(finding)
                else:
                    drawing.warnings.append(finding)
            if is_held(job_claim()):
                raise _DeviceWantedError
            if drawing.stop.is_set():
                engines.ask_to_stop()
                kill_at = min(kill_at, time.monotonic() + _STOPPING_PATIENCE)
            if time.monotonic() - sampled >= _SAMPLE_SECONDS:
                verdict, progressed, sampled = engines.assess(progressed), False, time.monotonic()
                drawing.label = drawing.label if verdict.condition in ("working", "silent") else verdict.sentence
        self._unload()
        return None

    def _unload(self) -> None:
        with contextlib.suppress(OSError):
            self._held.close()
        self._engines = None


def _picture_claim() -> Path:
    """Held while any window draws, so that another window's idle engines make room."""
    return home() / "picture.lock"


def _is_wanted_elsewhere() -> bool:
    with contextlib.suppress(OSError):
        return is_held(job_claim()) or is_held(_picture_claim())
    return True
