"""What ten times the queue, the library or a log costs in time and in memory.

python benchmarks/scaling.py
Each figure comes from a fresh process, and leaves out its start. It takes about a minute.
"""

import functools
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from sdkiln.actions.machines import start_install
from sdkiln.environments.install_plan import InstallPlan
from sdkiln.environments.sets import version_sets
from sdkiln.environments.toolchain import BASE
from sdkiln.exports.catalogue import Catalogue
from sdkiln.jobs.follow import replay
from sdkiln.jobs.job import Job
from sdkiln.jobs.journal import Journal
from sdkiln.jobs.listing import list_jobs
from sdkiln.jobs.log_text import LogReader, LogSearch
from sdkiln.jobs.queue import runner_lock
from sdkiln.jobs.supervision.limits import Limits
from sdkiln.jobs.supervision.sample import Sample
from sdkiln.jobs.supervision.watchdog import Verdict
from sdkiln.jobs.view import Step
from sdkiln.runner import serve_queue
from sdkiln.support.diagnosis.explain import explain_log
from sdkiln.support.diagnosis.log_files import decoded_chunks
from sdkiln.system.locks import holding
from sdkiln.system.paths import home
from sdkiln_backends.protocol.host import Host
from sdkiln_backends.protocol.units import MIB

GROWTH, REPEATS = 10, 3
HOST = Host("Linux")
Work = Callable[[], int]  # returns how many things it went through


def add_jobs(count: int) -> int:
    """Queues installs of what is already there. They do no work, so only the queue's own cost is measured."""
    plan = InstallPlan(version_sets("tensorrt-rtx", 13)[0], HOST, BASE, [])
    with holding(runner_lock()):  # so that none starts
        return sum(bool(start_install(plan, Limits())) for _ in range(count))


def queue_adding(count: int) -> Work:
    return functools.partial(add_jobs, count)


def queue_listing(_: int) -> Work:
    return lambda: sum(job.state == "queued" for job in list_jobs())


def queue_running(_: int) -> Work:
    def work() -> int:
        serve_queue()
        return sum(job.state == "finished" for job in list_jobs())

    return work


def library_listing(count: int) -> Work:
    for number in range(count):
        shutil.copytree(home().parent / "demo", home() / "exports" / f"export-{number}", copy_function=os.link)
    return lambda: len(Catalogue().entries(HOST))


def log_showing(count: int) -> Work:
    (folder := home() / "logs").mkdir()
    with (folder / "build.log").open("w") as log:
        log.writelines(f"{number} [TRT] Tactic {number:#08x} took 0.{number} ms\n" for number in range(count))

    def work() -> int:
        found = LogSearch("tactic").within(LogReader(folder).read({}))
        return int(found.line(len(found) - 1).split()[0]) + 1

    return work


def log_explaining(count: int) -> Work:
    with (home() / "logs" / "build.log").open("a") as log:
        log.write("OSError: [Errno 28] No space left on device\n")

    def work() -> int:
        with (home() / "logs" / "build.log").open("rb") as log:
            return count if explain_log(decoded_chunks(log)).findings[0].category == "disk-space" else 0

    explain_log([b"The rules load on first use."])
    return work


def journal_replaying(count: int) -> Work:
    journal = Journal((job := Job(home())).journal)
    journal.write("plan", steps=[Step("build", "Build", 60, "build")])
    journal.write("step-started", step="build")
    for second in range(1, count + 1):
        sample, verdict = Sample(clock=second, cpu=second, memory=MIB), Verdict("working", "It is working.")
        journal.write("sample", step="build", sample=sample, verdict=verdict, asking=False)
    return lambda: round(replay(job).timeline.seconds)


# In order, since each may use what one before it has left.
CASES: list[tuple[str, str, int, Callable[[int], Work]]] = [
    ("Add to the queue", "jobs", 30, queue_adding),
    ("List the queue", "jobs", 30, queue_listing),
    ("Run the queue", "jobs", 30, queue_running),
    ("List the library", "exports", 90, library_listing),  # NTFS allows 1,023 links to one file
    ("Open and search a log", "lines", 100_000, log_showing),
    ("Explain a log", "lines", 100_000, log_explaining),
    ("Read a journal", "samples", 2000, journal_replaying),
]
ONLY_ONCE = (queue_adding, queue_listing, queue_running)  # a second run would find the first one's work done


def run_case(prepare: Callable[[int], Work], count: int, folder: Path) -> tuple[float, int]:
    """Returns the case's best time in seconds, and the process's peak memory."""
    os.environ["SDKILN_HOME"] = str(folder)
    folder.mkdir(exist_ok=True)
    work, process, done, peak = prepare(count), psutil.Process(), threading.Event(), 0

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    times = []
    for _ in range(REPEATS if prepare not in ONLY_ONCE else 1):
        started = time.perf_counter()
        if (handled := work()) != count:
            raise RuntimeError(f"{prepare.__name__} went through {handled}, not {count}")
        times.append(time.perf_counter() - started)
    done.set()
    return min(times), max(peak, process.memory_info().rss)


def measure(folder: Path) -> list[dict[str, Any]]:
    """`counts`, `seconds` and `memory_bytes` each hold the small case, then the large one. `folder` must be empty."""
    command = [sys.executable, "-m", "sdkiln", "demo", "--target", "cpu", "--no-check", "--out", str(folder / "demo")]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"SDKILN_HOME": str(folder / "home")})
    results = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, unit, small, prepare in CASES:
            counts = {"small": small, "large": GROWTH * small}
            runs = [pool.submit(run_case, prepare, count, folder / size).result() for size, count in counts.items()]
            seconds, memory = zip(*runs, strict=True)
            results.append(
                {"name": name, "unit": unit, "counts": [*counts.values()], "seconds": seconds, "memory_bytes": memory}
            )
    return results


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        results = measure(Path(folder))
    for each in results:
        (few, many), (quick, slow), (light, heavy) = each["counts"], each["seconds"], each["memory_bytes"]
        print(
            f"{each['name']}, {few:,} and {many:,} {each['unit']}: {quick:.3f} and {slow:.3f} s "
            f"({slow / quick:.1f}x), {light / MIB:.1f} and {heavy / MIB:.1f} MiB"
        )


if __name__ == "__main__":
    main()
