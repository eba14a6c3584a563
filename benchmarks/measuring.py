"""Time, memory and disk of a command, measured from outside it."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

_SAMPLE_SECONDS, _SAMPLES_PER_DISK_WALK = 0.05, 10
_EMPTYING_SECONDS = 30
_MEMORY_CAP = 0.9  # of the machine's, past which a command is stopped before the system has to do it


@dataclass(frozen=True)
class Spent:
    seconds: float
    memory: int
    temporary_disk: int = 0
    failure: str = ""


def in_turn(parts: Iterable[Spent]) -> Spent:
    """Totals commands that run one after another, up to the first failure."""
    total = Spent(0, 0)
    for part in parts:
        disk = max(total.temporary_disk, part.temporary_disk)
        total = Spent(total.seconds + part.seconds, max(total.memory, part.memory), disk, part.failure)
        if part.failure:
            break
    return total


def spend(words: Sequence[object], log: Path, environment: Mapping[str, str], folder: Path | None = None) -> Spent:
    """Runs and measures a command. Temporary disk is the peak size of the files in `folder` that do not last."""
    cap, peak, failure = psutil.virtual_memory().total * _MEMORY_CAP, 0, ""
    listings: list[dict[tuple[int, int], int]] = []
    with log.open("ab") as output:
        started = time.monotonic()
        process = psutil.Popen(list(map(str, words)), env=environment, stdout=output, stderr=subprocess.STDOUT)
        samples = 0
        while process.poll() is None:
            tree = _tree(process)
            peak = max(peak, sum(map(_memory, tree)))
            if peak > cap:
                failure = f"stopped at the memory cap of {cap / 2**30:.1f} GiB"
                for member in tree:
                    with contextlib.suppress(psutil.Error):
                        member.kill()
            if folder and samples % _SAMPLES_PER_DISK_WALK == 0:
                listings.append(files_in(folder))
            samples += 1
            time.sleep(_SAMPLE_SECONDS)
        seconds = time.monotonic() - started
    kept = files_in(folder) if folder else {}
    temporary = max((sum(size for file, size in each.items() if file not in kept) for each in listings), default=0)
    return Spent(seconds, peak, temporary, failure or (f"failed, see {log.name}" if process.returncode else ""))


@contextlib.contextmanager
def control_group(megabytes: int) -> Iterator[tuple[str, ...] | None]:
    """Yields the words that run a command in a new memory control group (version 1), or None if none can be made."""
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        own = next(line.split(":")[2] for line in lines if ":memory:" in line)
        (group := Path(f"/sys/fs/cgroup/memory{own}/sdkiln-{os.getpid()}")).mkdir()
    except (OSError, StopIteration):
        yield None
        return
    try:
        (group / "memory.limit_in_bytes").write_text(f"{megabytes}M")
        (group / "memory.swappiness").write_text("0")
        yield "sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")
    finally:
        deadline = time.monotonic() + _EMPTYING_SECONDS
        while (group / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(_SAMPLE_SECONDS)
        group.rmdir()


def files_in(folder: Path) -> dict[tuple[int, int], int]:
    """Returns file sizes by device and inode, so that hard links count once."""
    files = {}
    with contextlib.suppress(OSError):
        for path in folder.rglob("*"):
            with contextlib.suppress(OSError):
                if path.is_file():
                    found = path.stat()
                    files[found.st_dev, found.st_ino] = found.st_size
    return files


def _tree(root: psutil.Process) -> list[psutil.Process]:
    try:
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def _memory(process: psutil.Process) -> int:
    """Resident memory without file-backed pages, which on Windows cannot be told apart and so are included."""
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))
