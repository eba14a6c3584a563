"""An environment that the user already has. It is read, and never changed."""

import contextlib
import hashlib
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from sdkiln.environments.toolchain import Toolchain
from sdkiln.system.paths import typed_path, unquoted
from sdkiln.system.processes import apart, venv_python
from sdkiln_backends.protocol import packages
from sdkiln_backends.protocol.findings import KilnError, failure
from sdkiln_backends.protocol.packages import version_numbers
from sdkiln_backends.protocol.records import RecordError, from_json, parse_json

_OLDEST_PYTHON = (3, 10)
_PATIENCE = 60


@dataclass(frozen=True)
class Description:
    python: str
    packages: dict[str, str]
    folders: list[str]


def external_toolchain(typed: str) -> Toolchain:
    """Describes the user's environment. `typed` is a Python's path, its name on PATH, or an environment's folder."""
    python = _find_python(typed)
    found = describe_python(python)
    name = f"python-{hashlib.sha256(os.fsencode(python)).hexdigest()[:8]}"
    stamps = folder_stamps(found.folders)
    return Toolchain(name, "external", str(python), None, found.python, found.packages, str(python), stamps)


def describe_python(python: Path) -> Description:
    try:
        command = [str(python), "-B", packages.__file__]
        run = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE, check=False, **apart()
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _unusable(python, f"{error}.") from error
    try:
        found = from_json(Description, parse_json(run.stdout.strip().rpartition(b"\n")[2]))
    except RecordError as error:
        last_words = run.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise _unusable(python, f"It did not answer as a Python 3.10 or later does. {last_words:.300}") from error
    if version_numbers(found.python) < _OLDEST_PYTHON:
        raise _unusable(python, f"It is Python {found.python}, and 3.10 or later is needed.")
    return found


def folder_stamps(folders: list[str]) -> dict[str, int]:
    """The modification time of each folder, which changes when a package is installed or removed."""
    stamps = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            stamps[folder] = Path(folder).stat().st_mtime_ns
    return stamps


def _find_python(typed: str) -> Path:
    """Finds the Python without following links: a venv's is usually a link to one that knows nothing of the venv."""
    path = typed_path(typed)
    folder = path.parent if path.name.startswith("activate") else path
    for candidate in (venv_python(folder), folder / "python", folder / "python.exe", path):
        if candidate.is_file():
            return candidate
    if on_path := shutil.which(unquoted(typed)):
        return Path(on_path).absolute()
    raise _unusable(path, "There is no Python there.")


def _unusable(python: Path, evidence: str) -> KilnError:
    fix = "Give --python the python program of an environment, as in /opt/my-venv/bin/python."
    return failure("python-unusable", "configuration", f"{python} cannot be used", evidence.strip(), fix)
