"""Runs the real command line, as a user would."""

import contextlib
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from sdkiln.jobs.journal import EventReader

ROOT = Path(__file__).resolve().parents[2]
DEADLINE = 1800


@dataclass
class Reply:
    status: int
    json: dict
    stderr: str

    @property
    def finding(self):
        return self.json["findings"][0]

    @property
    def codes(self):
        return [finding["code"] for finding in self.json["findings"]]

    @property
    def export(self):
        return Path(self.json["export"])

    def ok(self):
        assert self.status == 0, f"{self.stderr}\n{json.dumps(self.json, indent=1)}"
        return self


@dataclass(frozen=True)
class App:
    home: Path
    variables: dict = field(default_factory=dict)
    launcher: tuple = ()  # a command that runs the app

    def __call__(self, *arguments, cwd=None):
        return self.finish(self.start(*arguments, cwd=cwd))

    def watch(self, *command, stall=2, options=()):
        return self("watch", "--stall-after", stall, *options, "--", *command)

    def start(self, command, *arguments, **options):
        return self.start_plain(command, "--json", *arguments, **options)

    def start_plain(self, *arguments, **options):
        command = [*self.launcher, sys.executable, "-P", "-m", "sdkiln", *map(str, arguments)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8", "errors": "replace"}
        return subprocess.Popen(command, env=self.environment, **{**streams, **options})

    @staticmethod
    def finish(process):
        stdout, stderr = process.communicate(timeout=DEADLINE)
        assert stdout, stderr
        return Reply(process.returncode, json.loads(stdout), stderr)

    @property
    def environment(self):
        variables = {**os.environ, "SDKILN_HOME": str(self.home), **self.variables}
        return {name: value for name, value in variables.items() if value is not None}

    def with_variables(self, **variables):
        return replace(self, variables={**self.variables, **variables})

    def with_gpu(self, settings):
        """As on a machine that has the GPU double, and both TensorRT products."""
        packages = self.home.parent / f"classic-{settings.classic_release}"
        record = packages / f"tensorrt-{settings.classic_release}.dist-info" / "METADATA"
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(f"Name: tensorrt\nVersion: {settings.classic_release}\n")
        path = os.pathsep.join(map(str, (ROOT / "tests" / "doubles" / "site", packages, ROOT)))
        return self.with_variables(PYTHONPATH=path, **settings.nvml_variables(), **settings.as_variable())

    def on_machine(self, root):
        """With the tree at `root` for /sys, /proc and /dev."""
        path = filter(None, (str(ROOT / "tests" / "doubles" / "system_root"), self.variables.get("PYTHONPATH")))
        return self.with_variables(PYTHONPATH=os.pathsep.join(path), SDKILN_TEST_ROOT=str(root))

    def offline(self, log):
        path = str(ROOT / "tests" / "support" / "offline")
        return self.with_variables(PYTHONPATH=path, SDKILN_TEST_NETWORK_LOG=str(log))

    def pausing_at(self, step, marker):
        """`marker` is a file that is made when a worker has paused."""
        path = str(ROOT / "tests" / "support" / "pausing")
        return self.with_variables(PYTHONPATH=path, SDKILN_TEST_PAUSE_AT=step, SDKILN_TEST_PAUSED=str(marker))

    def paused_worker(self):
        return wait_until(lambda: [each for each in self.workers() if each.status() == psutil.STATUS_STOPPED])[0]

    def events(self, job):
        """A kill or a full disk may cut the last line of an attempt short, and no other."""
        lines = (self.home / "jobs" / job / "journal.jsonl").read_bytes().splitlines()
        events = list(EventReader(self.home / "jobs" / job / "journal.jsonl").new_events())
        assert len(lines) - len(events) <= 1 + sum(event["type"] == "queued" for event in events)
        return events

    def steps_run(self, reply):
        return self.steps_begun(reply.json["job"])

    def steps_begun(self, job):
        """In the job's latest attempt."""
        events = self.events(job)
        start = max((index for index, event in enumerate(events) if event["type"] == "queued"), default=0)
        return [event["step"] for event in events[start:] if event["type"] == "step-started"]

    def conditions(self, reply):
        return {event["verdict"]["condition"] for event in self.events(reply.json["job"]) if event["type"] == "sample"}

    def processes(self, word=""):
        """All that the app has started under this home, with `word` in their command line."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process.environ().get("SDKILN_HOME") == str(self.home) and process.pid != os.getpid()
                found += [process] if ours and word in " ".join(process.cmdline()) else []
        return found

    def workers(self):
        return list(set(self.processes("worker.py")) - set(self.processes("keeper")))


def kill_all(processes):
    """One may end by itself when another is killed, as a worker does with its runner."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def wait_until(condition, seconds=120):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


def manifest_of(export):
    return json.loads((export / "manifest.json").read_text())


def precisions_of(export):
    return {part["role"]: part["precision"] for part in manifest_of(export)["components"]}
