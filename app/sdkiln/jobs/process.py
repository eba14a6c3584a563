"""A running command with its process tree and its logs, as a supervisor needs it."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from sdkiln.jobs.supervision.output import OutputPump
from sdkiln.jobs.supervision.stacks import allowing_stacks
from sdkiln.system.tree import ProcessTree
from sdkiln_backends.protocol.sharing import when_free

STACK_DUMP_NAME = "stack-dump.txt"


class Process:
    def __init__(
        self,
        words: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        logs: Sequence[Path | None],
        scratch: Path,
        is_being_read: Callable[[], bool] = bool,
    ) -> None:
        """`logs` has one file for all its output, or one each for stdout and stderr.

        None for stdout leaves that pipe to the caller, who may then also write to its stdin. `scratch` is a folder
        that no other running process has.
        """
        self.stack_dump = scratch / STACK_DUMP_NAME
        environment = allowing_stacks(environment, self.stack_dump)
        self.tree = ProcessTree(words, folder, environment, merged=len(logs) == 1, takes_input=logs[0] is None)
        streams = zip(self.tree.pipes, logs, strict=True)
        self.pumps = [OutputPump(pipe, log, is_being_read) for pipe, log in streams if log]
        self.last_seen: Sequence[psutil.Process] = []  # its tree's processes, in case the keeper is killed

    @property
    def last_output(self) -> str:
        return b"\n".join(pump.tail for pump in self.pumps).decode(errors="replace")

    def wait(self, seconds: float) -> int | None:
        """Waits up to that long, and gives the exit status, or None while it is still at work."""
        time.sleep(seconds)
        return self.tree.status()

    def close(self) -> None:
        """Ends the whole tree, and lets its last output reach the logs."""
        self.tree.end(self.last_seen)
        for pump in self.pumps:
            pump.finish()
        when_free(self.stack_dump.unlink, missing_ok=True)
