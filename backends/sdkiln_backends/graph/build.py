"""The build step: one graph and its weights become one engine."""

import os
import pkgutil
from pathlib import Path

from ..files.hashing import record_file
from ..protocol.backend import Backend
from ..protocol.events import Reporter, share
from ..protocol.steps import Build, Engine


def build(request: Build, reporter: Reporter) -> Engine:
    backend: Backend = pkgutil.resolve_name(request.backend)()
    folder = Path.cwd()
    entry = backend.build(request, folder, share(reporter.progress, 0, 0.95))
    paths = sorted(folder.iterdir())
    files = {path.name: record_file(path, share(reporter.progress, 0.95, 1)) for path in paths}
    for path in paths:
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    return Engine(entry, files)
