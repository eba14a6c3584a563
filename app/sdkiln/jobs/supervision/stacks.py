"""Takes the stack traces of a process tree: with py-spy, or with Python's faulthandler where ptrace is denied."""

import contextlib
import linecache
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from sdkiln.system.processes import apart
from sdkiln.system.usage import proc_text
from sdkiln_backends.protocol.records import parse_json

_HOOK_FOLDER = Path(__file__).resolve().with_name("hook")
_PY_SPY_SECONDS, _DUMP_SECONDS = 5, 0.5
_MOST_PROCESSES, _SUMMARY_LINES, _SUMMARY_FRAMES = 64, 40, 4


@dataclass(frozen=True)
class Frame:
    function: str
    file: str
    line: int  # 0 in native code with no line numbers

    @property
    def is_informative(self) -> bool:
        """Whether this is Python code, other than the frames that start every thread."""
        starts_thread = self.file.endswith("threading.py") and re.search(r"(run|_bootstrap\w*)$", self.function)
        return (self.file.endswith(".py") or self.file.startswith("<")) and not starts_thread

    def __str__(self) -> str:
        if not self.line:
            return f"{self.function} ({Path(self.file).name})"
        source = linecache.getline(self.file, self.line).strip()[:160] if self.file.endswith(".py") else ""
        return f"{self.function} ({self.file}:{self.line})" + (f": {source}" if source else "")


@dataclass
class ProcessStacks:
    process: psutil.Process
    heading: str
    source: str = ""
    threads: dict[str, list[Frame]] = field(default_factory=dict)  # the innermost frame first


@dataclass(frozen=True)
class Stacks:
    processes: list[ProcessStacks]
    suspension: str = ""

    def text(self, brief: bool = False) -> str:
        lines = []
        for each in self.processes:
            lines.append(f"{each.heading} [{each.source or 'no Python stack could be had'}]")
            for thread, frames in each.threads.items():
                shown = [frame for frame in frames if frame.is_informative][:_SUMMARY_FRAMES] if brief else frames
                lines += [f"  {thread}", *(f"    {frame}" for frame in shown)] if shown else []
        lines = lines[-_SUMMARY_LINES:] if brief else lines  # the deepest processes come last
        return "\n".join(filter(None, [self.suspension, *lines]))


def allowing_stacks(environment: Mapping[str, str], dump_file: Path) -> dict[str, str]:
    """The environment for a tree whose stacks this process may take."""
    dump_file.write_bytes(b"")
    path = os.pathsep.join(filter(None, (str(_HOOK_FOLDER), environment.get("PYTHONPATH"))))
    ours = {"PYTHONPATH": path, "SDKILN_STACK_FILE": str(dump_file), "SDKILN_SUPERVISOR": str(os.getpid())}
    return {**environment, **ours}


def take_stacks(processes: Sequence[psutil.Process], dump_file: Path, may_wake: bool) -> Stacks:
    """Takes each process's stacks. A stopped one that ptrace cannot read is resumed to answer only if `may_wake`."""
    suspended = suspension(processes)
    described = [ProcessStacks(process, _heading(process)) for process in processes[-_MOST_PROCESSES:]]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(_ask_py_spy, described))
    for each in described:  # one at a time, since they all write to one file
        if not each.threads and (may_wake or not _is_stopped(each.process)):
            with contextlib.suppress(psutil.Error, OSError):
                _ask_faulthandler(each, dump_file)
    return Stacks(described, suspended)


def suspension(processes: Sequence[psutil.Process]) -> str:
    """A sentence naming any suspended processes, or "". Their stacks look like a compiler's hang, so it goes first."""
    if not (stopped := [str(process.pid) for process in processes if _is_stopped(process)]):
        return ""
    return (
        f"Process {', '.join(stopped)} was suspended, as by `kill -STOP`, a debugger, a job scheduler or Task Manager. "
        "The stacks show only where that caught it."
    )


def _heading(process: psutil.Process) -> str:
    try:
        waiting_in = proc_text(f"/proc/{process.pid}/wchan").strip("0")
        state = process.status() + (f" in {waiting_in}" if waiting_in else "")
        words = (Path(word).name if Path(word).is_absolute() else word for word in process.cmdline())
        return f"Process {process.pid}, {state}: {' '.join(' '.join(words).split())[:200]}"
    except psutil.Error:
        return f"Process {process.pid}, which has ended or may not be read"


def _is_stopped(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return False


def _ask_py_spy(stacks: ProcessStacks) -> None:
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
    # Native frames need the process paused, and py-spy cannot pause one that is already stopped.
    modes = ["--nonblocking"] if _is_stopped(stacks.process) else ["--native", "--nonblocking"]
    for mode in modes if program else []:
        with contextlib.suppress(OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError):
            command = [str(program), "dump", "--json", mode, "--pid", str(stacks.process.pid)]
            answer = subprocess.run(command, capture_output=True, timeout=_PY_SPY_SECONDS, check=True, **apart())
            stacks.threads = {
                f"Thread {thread['os_thread_id'] or thread['thread_id']} {thread['thread_name'] or ''}".strip(): [
                    Frame(frame["name"], frame["filename"], frame["line"]) for frame in thread["frames"]
                ]
                for thread in parse_json(answer.stdout)
            }
            stacks.source = "py-spy"
            return


def _ask_faulthandler(stacks: ProcessStacks, dump_file: Path) -> None:
    if sys.platform == "linux":
        process = stacks.process
        caught = re.search(r"SigCgt:\s*(\w+)", proc_text(f"/proc/{process.pid}/status"))
        if not caught or not int(caught[1], 16) >> (signal.SIGURG - 1) & 1:
            return
        start = dump_file.stat().st_size
        process.send_signal(signal.SIGURG)
        if _is_stopped(process):
            process.resume()
        _wait_until_written(dump_file, start)
        stacks.threads = _parse_dump(dump_file.read_bytes()[start:].decode(errors="replace"))
        stacks.source = "faulthandler" if stacks.threads else ""


def _wait_until_written(file: Path, start: int) -> None:
    deadline, size = time.monotonic() + _DUMP_SECONDS, start
    while time.monotonic() < deadline:
        time.sleep(0.03)
        size, before = file.stat().st_size, size
        if start < size == before:
            return


def _parse_dump(text: str) -> dict[str, list[Frame]]:
    threads: dict[str, list[Frame]] = {}
    for block in text.split("\n\n"):
        frames = re.findall(r'File "(.*)", line (\d+) in (.*)', block)
        if frames and (name := re.search(r"0x\w+", block)):
            threads[f"Thread {name[0]}"] = [Frame(function, file, int(line)) for file, line, function in frames]
    return threads
