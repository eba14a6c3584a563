"""What the window knows of this machine. It is found once, shared by the pages, and found again after each job."""

import threading
import time
from dataclasses import dataclass

from PySide6.QtCore import QObject, Signal

from sdkiln.build.survey import Survey, survey
from sdkiln.environments.listing import Environments, list_environments
from sdkiln.gui.background import Background
from sdkiln.machine.detect import detect_host
from sdkiln.remote.machines import Machine, list_machines
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.host import Host

_FRESH_SECONDS = 10  # free memory changes, and a preflight depends on it


@dataclass(frozen=True)
class MachineFacts:
    survey: Survey
    environments: Environments
    machines: list[Machine]


class MachineState(QObject):
    changed = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.facts: MachineFacts | None = None
        self.problem: Finding | None = None
        self._looking, self._detecting = Background(self), threading.Lock()
        self._host: Host | None = None
        self._detected = 0.0
        self.refresh()

    @property
    def addresses(self) -> list[str]:
        """The addresses of the user's other machines."""
        return [machine.address for machine in self.facts.machines] if self.facts else []

    def host(self, younger_than: float = float("inf")) -> Host:
        """Returns the cached host, or detects it. That can block on a driver, so call it from a background thread."""
        with self._detecting:
            if self._host is None or time.monotonic() - self._detected > younger_than:
                self._host, self._detected = detect_host(), time.monotonic()
            return self._host

    def fresh_host(self) -> Host:
        return self.host(_FRESH_SECONDS)

    def refresh(self) -> None:
        def look() -> MachineFacts:
            host = self.host(younger_than=0)
            return MachineFacts(survey(host), list_environments(host), list_machines())

        self._looking.run(look, lambda facts: self._know(facts, None), lambda finding: self._know(None, finding))

    def _know(self, facts: MachineFacts | None, problem: Finding | None) -> None:
        self.facts, self.problem = facts, problem
        self.changed.emit()
