"""Runs engines in a worker, for a program whose own Python lacks their runtime or has another release of it."""

import contextlib
import io
import json
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..protocol.backend import Arrays, Runtime
from ..protocol.events import Reporter
from ..protocol.findings import Finding, KilnError, explain_exception, failure
from ..protocol.manifest import Component
from ..protocol.records import Json, from_json, to_json, write_record
from ..protocol.steps import ServeEngines
from .engines import open_runtime

WorkerCommand = Callable[[Path, Path], list[str]]  # from the request's file and that of the events
_LENGTHS = struct.Struct("<QQ")
_NO_CONSOLE = getattr(subprocess, "CREATE_NO_WINDOW", 0)


def serve(request: ServeEngines, reporter: Reporter) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # vendors' libraries print freely
    with contextlib.closing(open_runtime(request.backend, request.export)) as runtime:
        while call := _receive(sys.stdin.buffer):
            try:
                outputs = runtime.run(from_json(Component, call[0]), call[1])
                _send(answers, {"device": runtime.device}, outputs)
            except Exception as error:
                _send(answers, {"finding": to_json(explain_exception(error))}, {})


class BridgedRuntime(Runtime):
    def __init__(self, backend: str, export: Path, command: WorkerCommand, environment: Mapping[str, str]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="sdkiln-", ignore_cleanup_errors=True)
        folder, request = Path(self._folder.name), ServeEngines(backend, export)
        write_record(folder / "request", {"action": request.action, "request": request})
        self._log = folder / "log"
        with self._log.open("wb") as log:
            words = command(folder / "request", folder / "events")
            pipe = subprocess.PIPE
            self._worker = subprocess.Popen(
                words, cwd=folder, env=environment, stdin=pipe, stdout=pipe, stderr=log, creationflags=_NO_CONSOLE
            )

    def run(self, component: Component, inputs: Arrays) -> Arrays:
        assert self._worker.stdin
        assert self._worker.stdout
        with contextlib.suppress(OSError):  # a worker that has died is reported below
            _send(self._worker.stdin, to_json(component), inputs)
        if not (answer := _receive(self._worker.stdout)):
            last_words = self._log.read_text("utf-8", "replace").strip()[-600:]
            title, fix = "The process that runs the engines has ended", "`sdkiln check` on the export tells more."
            raise failure("worker-failed", "unknown", title, last_words, fix)
        if "finding" in answer[0]:
            raise KilnError(from_json(Finding, answer[0]["finding"]))
        self.device = answer[0]["device"]
        return answer[1]

    def close(self) -> None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._worker.communicate(timeout=10)
        self._worker.kill()
        self._folder.cleanup()


def _send(stream: IO[bytes], head: Json, arrays: Arrays) -> None:
    text, body = json.dumps(head).encode(), io.BytesIO()
    np.savez(body, **arrays)
    stream.write(_LENGTHS.pack(len(text), body.tell()) + text + body.getvalue())
    stream.flush()


def _receive(stream: IO[bytes]) -> tuple[Json, dict[str, Any]] | None:
    """None once the other side has gone."""
    if len(lengths := stream.read(_LENGTHS.size)) < _LENGTHS.size:
        return None
    text, body = (stream.read(length) for length in _LENGTHS.unpack(lengths))
    with np.load(io.BytesIO(body), allow_pickle=False) as arrays:
        return json.loads(text), dict(arrays)
