"""How fast the supervisor answers, and what it costs: `python benchmarks/supervision.py`. About three minutes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

DRILLS = str(Path(__file__).resolve().parents[1] / "tests" / "support" / "drills.py")
STALL_SECONDS, COST_SECONDS = 5, 30
MIB = 1 << 20


def watch(drill: str, *options: str) -> subprocess.Popen[bytes]:
    watched = [sys.executable, DRILLS, *drill.split()]
    command = [sys.executable, "-m", "sdkiln", "watch", "--json", *options, "--", *watched]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def finish(watcher: subprocess.Popen[bytes], outcome: str) -> str:
    reply = json.loads(watcher.communicate()[0])
    if reply["outcome"] != outcome:
        raise SystemExit(f"Expected {outcome}: {reply}")
    return str(reply["job"])


def split_tree(watcher: subprocess.Popen[bytes]) -> tuple[list[psutil.Process], list[psutil.Process]]:
    """Returns SD Kiln's processes, the terminal's first, and the drill's processes."""
    terminal = psutil.Process(watcher.pid)
    below = terminal.children(recursive=True)
    drill = [process for process in below if process.cmdline()[1:2] == [DRILLS]]
    return [terminal, *(process for process in below if process not in drill)], drill


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stuck_latency() -> None:
    for drill in ("sleep", "deadlock", "blocked_grandchild", "stopped", "dots"):
        started = time.monotonic()
        finish(watch(drill, "--stall-after", str(STALL_SECONDS)), "stuck")
        print(f"{drill}: stopped as stuck {time.monotonic() - started - STALL_SECONDS:.1f} s after the stall time")


def memory_overshoot() -> None:
    for limit in (500, 1000, 2000):
        job = finish(watch("allocate 500", "--memory-limit", f"{limit}M"), "out-of-memory")
        lines = Path(os.environ["SDKILN_HOME"], "jobs", job, "journal.jsonl").read_text("utf-8").splitlines()
        peak = max(json.loads(line).get("peak", 0) for line in lines)
        print(f"500 MB a second, limit {limit} MiB: stopped {peak / MIB - limit:.0f} MiB over it")


def cost_and_cancel(drill: str) -> None:
    watcher = watch(drill)
    time.sleep(5)
    ours, theirs = split_tree(watcher)
    before = [sum(process.cpu_times()[:2]) for process in ours]
    time.sleep(COST_SECONDS)
    shares = [
        (sum(process.cpu_times()[:2]) - start) / COST_SECONDS for process, start in zip(ours, before, strict=True)
    ]
    job = max(Path(os.environ["SDKILN_HOME"], "jobs").iterdir()).name
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "sdkiln", "cancel", job], check=True, capture_output=True)
    survivors = list(filter(is_alive, theirs))
    cancel = f"cancel took {time.monotonic() - started:.1f} s and left {len(survivors)} of {len(theirs)} processes"
    finish(watcher, "cancelled")
    print(f"{drill}: supervision {sum(shares[1:]):.2%} of a core, the terminal {shares[0]:.2%}; {cancel}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="sdkiln-benchmark-", ignore_cleanup_errors=True) as home:
        os.environ["SDKILN_HOME"] = home
        stuck_latency()
        memory_overshoot()
        cost_and_cancel("unruly_family")
        cost_and_cancel("flood 100 60")
