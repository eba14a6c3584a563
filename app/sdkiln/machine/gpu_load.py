"""The GPUs' load while a job runs, and how much of it is the job's."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sdkiln.system.processes import apart, app_command
from sdkiln_backends.protocol.records import RecordError, from_json, parse_json

_STALE_SECONDS = 5


@dataclass(frozen=True)
class GpuReading:
    """One GPU's readings. A field is None if the driver does not report it."""

    load: int | None = None  # percent, of the whole card
    used: int | None = None
    processes: list[int] | None = None
    process_loads: dict[str, int] | None = None


def own_load(readings: list[GpuReading], pids: Collection[int]) -> int | None:
    """The GPU load in percent due to `pids`, which have CUDA loaded. None if another program's may be mixed in."""
    if not readings:
        return None
    # A container is given the host's process ids, and then none of ours is listed.
    listed = [reading for reading in readings if set(reading.processes or ()) & set(pids)]
    loads = [_load_on(reading, pids, bool(listed)) for reading in listed or readings]
    return max(load or 0 for load in loads) or (None if None in loads else 0)


def _load_on(reading: GpuReading, pids: Collection[int], listed: bool) -> int | None:
    if listed and reading.process_loads is not None:
        return sum(reading.process_loads.get(str(pid), 0) for pid in pids)
    if listed and set(reading.processes or ()) <= set(pids):
        return reading.load
    return 0 if reading.load == 0 else None


class GpuMonitor:
    """Asks the driver in another process, so that one that hangs only makes the load unknown."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._latest: tuple[float, list[GpuReading]] = 0.0, []
        self._process = subprocess.Popen(
            app_command("sdkiln.machine.nvml_monitor"),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            **apart(),
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def readings(self) -> list[GpuReading]:
        taken, readings = self._latest
        return readings if time.monotonic() - taken < _STALE_SECONDS else []

    def close(self) -> None:
        self._process.kill()

    def _listen(self) -> None:
        with self._process:
            for line in self._process.stdout or ():
                with contextlib.suppress(RecordError, TypeError):
                    self._latest = time.monotonic(), [from_json(GpuReading, each) for each in parse_json(line)]
