"""The load and memory of the GPUs and chips while a job runs, and how much of the load is the job's."""

import contextlib
import subprocess
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sdkiln.machine import detect
from sdkiln.machine.neuron import chips_among, core_memories
from sdkiln.machine.pci import pci_devices
from sdkiln.system.processes import apart, app_command
from sdkiln_backends.protocol.records import RecordError, from_json, parse_json

_STALE_SECONDS, _CHIP_SECONDS = 5, 1  # no oftener than samples are taken, so that each spike is in one
# A desktop keeps a card this busy, and Windows lists its programs among the card's users. A step that does nothing but
# wait for the GPU keeps it far busier, so a load this low is not the step's.
_DESKTOP_LOAD = 25


@dataclass(frozen=True)
class GpuReading:
    """The readings of one GPU, or of one core of a chip. A field is None if the driver does not report it."""

    load: int | None = None  # percent, of the whole card
    used: int | None = None
    processes: list[int] | None = None
    process_loads: dict[str, int] | None = None
    total: int | None = None
    is_gpu: bool = True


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
    return 0 if reading.load is not None and reading.load <= _DESKTOP_LOAD else None


class GpuMonitor:
    """Asks NVIDIA's driver in another process and AWS's in a thread, so one that hangs only makes readings unknown."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._gpus: tuple[float, list[GpuReading]] = 0.0, []
        self._cores, self._closed = self._gpus, threading.Event()
        self._process = subprocess.Popen(
            app_command("sdkiln.machine.nvml_monitor"),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            **apart(),
        )
        for watch in (self._listen, self._watch_chips):
            threading.Thread(target=watch, daemon=True).start()

    def readings(self) -> list[GpuReading]:
        now = time.monotonic()
        return [each for taken, found in (self._gpus, self._cores) if now - taken < _STALE_SECONDS for each in found]

    def close(self) -> None:
        self._closed.set()
        self._process.kill()

    def _watch_chips(self) -> None:
        chips, peaks = chips_among(pci_devices(detect.ROOT)), dict[tuple[int, int], int]()
        while chips and not self._closed.is_set():
            readings = []
            for chip in chips:
                for index, core in enumerate(cores := core_memories(chip, detect.ROOT)):
                    # A peak that has risen since the last look tells of a spike that fell between two looks.
                    used = core.peak if core.peak > peaks.get((chip.number, index), core.peak) else core.used
                    peaks[chip.number, index] = core.peak
                    readings.append(GpuReading(used=used, total=chip.memory_total // len(cores), is_gpu=False))
            self._cores = time.monotonic(), readings
            self._closed.wait(_CHIP_SECONDS)

    def _listen(self) -> None:
        with self._process:
            for line in self._process.stdout or ():
                with contextlib.suppress(RecordError, TypeError):
                    self._gpus = time.monotonic(), [from_json(GpuReading, each) for each in parse_json(line)]
