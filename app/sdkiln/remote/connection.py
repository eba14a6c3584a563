"""A job's connection to another machine. It reconnects until the work is done, and stays cancellable."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

from sdkiln.jobs.job import Job
from sdkiln.jobs.supervisor import CancelledError
from sdkiln.remote.link import Link, OnSetUp
from sdkiln.remote.machines import Machine
from sdkiln.remote.ssh import LinkError
from sdkiln_backends.protocol.findings import KilnError

Value = TypeVar("Value")
_LONGEST_PAUSE, _LONGEST_OUTAGE = 15, 3600  # a laptop that sleeps does not count the time
_CANCEL_PATIENCE = 30


class Connection:
    def __init__(self, machine: Callable[[], Machine], job: Job, say: OnSetUp) -> None:
        """`machine` is asked before each try, since the user may give a new address while the link is down."""
        self._machine, self._job, self._say = machine, job, say
        self._link: Link | None = None
        self._reached = False

    def do(self, work: Callable[[Link], Value]) -> Value:
        """Runs `work`, and again each time that the link drops. A machine that was never reached fails at once."""
        pause, down_since = 0.5, None
        while True:
            try:
                if not self._link:
                    self._link = Link(self._machine(), self.raise_if_cancelled)
                    self._link.greet(self._say)
                    self._reached, pause, down_since = True, 0.5, None
                return work(self._link)
            except LinkError:
                self.close()
                down_since = down_since or time.monotonic()
                if not self._reached or time.monotonic() - down_since > _LONGEST_OUTAGE:
                    raise
                self._say(f"The link to {self._machine().address} is down; trying again", False)
                self.pause(pause)
                pause = min(_LONGEST_PAUSE, 2 * pause)

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.raise_if_cancelled()
            time.sleep(min(0.1, seconds))

    def raise_if_cancelled(self) -> None:
        if self._job.cancel_request.exists():
            raise CancelledError

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None


def cancel_far_side(machine: Machine, job_id: str) -> bool:
    """Cancels the remote job over a new link, since the job's own may be mid-message. Returns whether it did."""
    deadline = time.monotonic() + _CANCEL_PATIENCE

    def waiting() -> None:
        if time.monotonic() > deadline:
            raise CancelledError

    with contextlib.suppress(KilnError, CancelledError), contextlib.closing(Link(machine, waiting)) as link:
        link.greet()
        link.ask("cancel", job=job_id)
        return True
    return False
