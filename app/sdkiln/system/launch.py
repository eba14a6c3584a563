"""How a worker is started: in which Python, and with which variables."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sdkiln_backends.protocol import worker

_WORKER_VARIABLES = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
}


@dataclass(frozen=True)
class Launch:
    python: str | None = None  # None is the app's own
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def is_apps_own(self) -> bool:
        """Whether the worker has the same packages as this process."""
        return not (self.python or worker.OVERLAYS_VARIABLE in self.variables)

    @property
    def command(self) -> list[str]:
        return [self.python or sys.executable, worker.__file__]

    def environment(self, base: Mapping[str, str], online: bool = False) -> dict[str, str]:
        environment = {**base, **_WORKER_VARIABLES, **({} if online else {"HF_HUB_OFFLINE": "1"}), **self.variables}
        if self.python:  # its compiler is found through PATH, and nothing may be written into a user's environment
            path = os.pathsep.join([str(Path(self.python).parent), base.get("PATH", os.defpath)])
            environment |= {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
        return environment
