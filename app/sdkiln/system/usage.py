"""What a process uses. Linux's /proc tells more than psutil passes on."""

import contextlib
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

_MOST_THREADS = 256


@dataclass(frozen=True)
class Counters:
    """A process's cumulative counters. On Linux they include the children that it has waited for."""

    cpu: float = 0.0
    disk: int = 0  # bytes to and from storage
    written: int = 0  # bytes handed to write(), wherever they went
    faults: int = 0  # pages that had to be fetched from disk; on Windows, all page faults

    def __add__(self, other: "Counters") -> "Counters":
        return Counters(
            self.cpu + other.cpu, self.disk + other.disk, self.written + other.written, self.faults + other.faults
        )

    def gain_over(self, earlier: "Counters") -> "Counters":
        """The increase since `earlier`, clamped at 0: a process that ends unawaited takes its counts with it."""
        return Counters(
            max(0.0, self.cpu - earlier.cpu),
            max(0, self.disk - earlier.disk),
            max(0, self.written - earlier.written),
            max(0, self.faults - earlier.faults),
        )


def proc_text(path: str | Path) -> str:
    """Reads a /proc or /sys file. Returns "" if it is missing or unreadable, as on other systems."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - called thousands of times
            return file.readall().decode(errors="replace")
    except OSError:
        return ""


def field_sum(text: str, *names: str) -> int:
    """Adds up the numbers on the "name: 123" or "name 123" lines."""
    return sum(map(int, re.findall(rf"^(?:{'|'.join(names)}):?\s+(\d+)", text, re.MULTILINE)))


def windows_memory(private: int, working_set: int, has_cuda: Callable[[], bool]) -> int:
    """A process's own bytes on Windows, where its private bytes also count its video memory.

    Windows reserves room in the page file for every allocation on the card, and never uses it unless the card is full.
    So for a process that uses CUDA, only what is really in memory counts.
    """
    return working_set if private > working_set and has_cuda() else private


if sys.platform == "linux":
    import os

    _TICKS = os.sysconf("SC_CLK_TCK")

    def _stat(path: str | Path) -> list[str]:
        """Splits a stat file from the state field on, since the name before it can hold anything."""
        return proc_text(path).rpartition(")")[2].split()

    def counters(process: psutil.Process) -> Counters:
        stat, io = _stat(f"/proc/{process.pid}/stat"), proc_text(f"/proc/{process.pid}/io")
        cpu, faults = sum(map(int, stat[11:15])) / _TICKS, sum(map(int, stat[9:11]))
        return Counters(cpu, field_sum(io, "read_bytes", "write_bytes"), field_sum(io, "wchar"), faults)

    def memory(process: psutil.Process) -> int:
        """The process's own bytes, swap included. Mapped files are left out, since the system can drop them."""
        return 1024 * field_sum(proc_text(f"/proc/{process.pid}/status"), "RssAnon", "RssShmem", "VmSwap")

    def memory_share(process: psutil.Process) -> int:
        """Slower than `memory`, but pages that forked processes share are counted once between them."""
        text = proc_text(f"/proc/{process.pid}/smaps_rollup")
        return 1024 * field_sum(text, "Pss_Anon", "Pss_Shmem", "SwapPss") or memory(process)

    def thread_states(processes: Sequence[psutil.Process]) -> set[str]:
        """The threads' states: R is running or waiting for a core, and D is waiting for a device."""
        tasks: list[Path] = []
        for process in processes:
            with contextlib.suppress(OSError):
                tasks += list(Path(f"/proc/{process.pid}/task").iterdir())[:_MOST_THREADS]
        return {state for task in tasks for state in _stat(task / "stat")[:1]}

    def uses_cuda(process: psutil.Process) -> bool:
        return "/libcuda.so" in proc_text(f"/proc/{process.pid}/maps")

else:
    import functools
    import time

    from sdkiln.system.windows_threads import process_listing, runnable_threads

    def counters(process: psutil.Process) -> Counters:
        with contextlib.suppress(psutil.Error, OSError), process.oneshot():
            cpu, faults = sum(process.cpu_times()), getattr(process.memory_info(), "num_page_faults", 0)
            io = process.io_counters() if sys.platform == "win32" else None
            return Counters(cpu, io.read_bytes if io else 0, io.write_bytes if io else 0, faults)
        return Counters()

    def memory(process: psutil.Process) -> int:
        with contextlib.suppress(psutil.Error, OSError):
            info = process.memory_info()
            return windows_memory(getattr(info, "private", info.rss), info.rss, lambda: _has_cuda(process))
        return 0

    memory_share = memory

    def _has_cuda(process: psutil.Process) -> bool:
        return _uses_cuda_lately(process, int(time.monotonic()))

    @functools.lru_cache(maxsize=64)
    def _uses_cuda_lately(process: psutil.Process, _second: int) -> bool:
        """Listing a process's libraries is slow, and near a limit memory is sampled twenty times a second."""
        return uses_cuda(process)

    def thread_states(processes: Sequence[psutil.Process]) -> set[str]:
        return {"R"} if runnable_threads(process_listing(), [process.pid for process in processes]) else set()

    def uses_cuda(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            return any(region.path.lower().endswith("nvcuda.dll") for region in process.memory_maps())
        return False
