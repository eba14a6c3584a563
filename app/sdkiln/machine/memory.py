"""The memory that this process may use: the machine's, or less where a control group limits it."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

from sdkiln.system.usage import field_sum, proc_text


@dataclass(frozen=True)
class MemoryState:
    total: int
    available: int
    swap_used: int
    swap_free: int


@dataclass(frozen=True)
class ControlGroup:
    folder: Path
    version: int

    def number(self, version_1: str, version_2: str) -> int | None:
        """Reads a memory.* file by its name in this cgroup version. Returns None for "max" or a missing file."""
        text = proc_text(self.folder / f"memory.{version_1 if self.version == 1 else version_2}").strip()
        return int(text) if text.isdigit() else None

    def limited(self, state: MemoryState) -> MemoryState:
        limit = self.number("limit_in_bytes", "max")
        if limit is None or limit >= 1 << 60:
            return state
        used, prefix = self.number("usage_in_bytes", "current") or 0, "total_" if self.version == 1 else ""
        # Cached files count towards the limit, but give way when it is reached.
        cached = field_sum(proc_text(self.folder / "memory.stat"), f"{prefix}inactive_file", f"{prefix}active_file")
        swap_free, swap_limit = state.swap_free, self.number("memsw.limit_in_bytes", "swap.max")
        if swap_limit is not None:
            left = swap_limit - (self.number("memsw.usage_in_bytes", "swap.current") or 0)
            if self.version == 1:  # its limit covers memory and swap together
                left -= limit - used
            swap_free = min(swap_free, left)
        available = min(state.available, limit - used + cached)
        return MemoryState(min(state.total, limit), max(0, available), state.swap_used, max(0, swap_free))


class MemoryGauge:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root, self._groups = root, own_groups(root, "memory")

    def read(self) -> MemoryState:
        state = self.machine()
        for group in self._groups:
            state = group.limited(state)
        return state

    def kills(self) -> int | None:
        """How many processes the kernel has killed for memory, or None where it does not say."""
        text = proc_text(self._root / "proc/vmstat")  # it counts kills in every control group too
        return field_sum(text, "oom_kill") if "oom_kill " in text else None

    def machine(self) -> MemoryState:
        if text := proc_text(self._root / "proc/meminfo"):
            names = ("MemTotal", "MemAvailable", "SwapTotal", "SwapFree")
            total, available, swap, swap_free = (1024 * field_sum(text, name) for name in names)
            return MemoryState(total, available, swap - swap_free, swap_free)
        memory, growth = psutil.virtual_memory(), 0
        try:
            swap_state = psutil.swap_memory()
            swap, swap_free = swap_state.total, swap_state.free
        except (OSError, RuntimeError):  # Windows with its performance counters turned off
            swap = swap_free = 0
        if sys.platform != "linux":  # the page file grows on demand, by default to three times the memory
            system_drive = os.environ.get("SYSTEMDRIVE", "") + os.sep
            growth = max(0, min(3 * memory.total - swap, shutil.disk_usage(system_drive).free))
        return MemoryState(memory.total, memory.available, swap - swap_free, swap_free + growth)


def own_groups(root: Path, controller: str) -> list[ControlGroup]:
    """This process's group and its parents. A container sees its own group at the top of the mount."""
    places: dict[int, tuple[str, str]] = {}
    for line in proc_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            places[1] = f"sys/fs/cgroup/{controller}", path
        elif not controllers:
            places[2] = "sys/fs/cgroup", path
    if not places:
        return []
    version = min(places)
    mount, own = root / places[version][0], PurePosixPath(places[version][1].lstrip("/"))
    return [ControlGroup(mount / path, version) for path in (own, *own.parents) if (mount / path).is_dir()]
