"""Runs one step: `python worker.py REQUEST EVENTS`, in the folder where its files go.

It is started by its path, so that any Python can run it. Only `sdkiln_backends` is made
importable, never the packages that lie beside it.
"""

import faulthandler
import gc
import importlib.util
import os
import pkgutil
import sys
import traceback
import typing
from pathlib import Path

OVERLAYS_VARIABLE = "SDKILN_OVERLAYS"


def _register_package() -> None:
    root = Path(__file__).resolve().parents[1]
    spec = importlib.util.spec_from_file_location(root.name, root / "__init__.py")
    assert spec
    sys.modules[root.name] = importlib.util.module_from_spec(spec)


def _add_overlays() -> None:
    """They hide the packages of the environment beneath them, and nothing that comes before it."""
    installed = (index for index, entry in enumerate(sys.path) if Path(entry).name.endswith("-packages"))
    place = next(installed, len(sys.path))
    sys.path[place:place] = filter(None, os.environ.get(OVERLAYS_VARIABLE, "").split(os.pathsep))


def _serve(request_file: Path, events_file: Path) -> int:
    from sdkiln_backends.protocol.events import Reporter
    from sdkiln_backends.protocol.findings import explain_exception
    from sdkiln_backends.protocol.records import from_json, parse_json

    reporter = Reporter(events_file)
    try:
        step = parse_json(request_file.read_bytes())
        action = pkgutil.resolve_name(step["action"])
        request = from_json(typing.get_type_hints(action)["request"], step["request"])
        reporter.send("result", result=action(request, reporter))
    except Exception as error:
        traceback.print_exc()
        reporter.finding(explain_exception(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    faulthandler.enable()
    gc.set_threshold(100_000)  # importing torch makes a million objects, and searching them for garbage takes a second
    _add_overlays()
    _register_package()
    status = _serve(Path(sys.argv[1]), Path(sys.argv[2]))
    sys.stdout.flush()
    sys.stderr.flush()
    # Tearing down torch and vendor libraries is slow, and can crash or hang after the work is done.
    os._exit(status)
