"""What a set needs of the system, which no Python installer can supply."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sdkiln.environments.sets import VersionSet
from sdkiln.machine import detect
from sdkiln.machine.libraries import find_library, install_commands
from sdkiln.system.launch import libpython_folder
from sdkiln_backends.protocol.findings import Finding

_NOT_LOADED = re.compile(r"(lib[\w+.-]+?\.so[\d.]*): cannot open shared object")
_UNKNOWN_PACKAGES = "Install the system's packages that hold them, or add their folder to LD_LIBRARY_PATH."


def missing_libraries(wanted: VersionSet, python: Path | None = None) -> Finding | None:
    """Names the libraries that the system lacks. Python's own can be judged only once `python` has been chosen."""
    beside_python = list(filter(None, [python and libpython_folder(python)]))
    needed = [name for name in wanted.libraries if python or not name.startswith("libpython")]
    if not (missing := [name for name in needed if not find_library(name, detect.ROOT, beside_python)]):
        return None
    title = f"{wanted.title} needs system libraries that this machine lacks"
    evidence = f"Not found: {', '.join(missing)}. Its packages were not downloaded."
    return Finding("system-libraries-missing", "missing-dependency", title, evidence, _advice(missing))


def with_library_commands(cause: Finding) -> Finding:
    """Gives the exact commands as the fix, if the loader's words in the evidence name a library that is known."""
    names = list(dict.fromkeys(_NOT_LOADED.findall(cause.evidence)))
    return replace(cause, fix=_advice(names)) if install_commands(names, detect.ROOT) else cause


def _advice(names: Sequence[str]) -> str:
    commands = install_commands(names, detect.ROOT)
    return "\n".join(["Run these, and then set it up again:", *commands]) if commands else _UNKNOWN_PACKAGES
