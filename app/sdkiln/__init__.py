"""SD Kiln. The public Python surface is what `__all__` names; every submodule is private."""

import functools
import os
from typing import TYPE_CHECKING

from sdkiln_backends.protocol.findings import KilnError

if TYPE_CHECKING:
    from sdkiln_backends.pipelines.pipeline import Pipeline

__all__ = ["KilnError", "__version__", "load"]
__version__ = "0.1.0"


def load(export: str | os.PathLike[str]) -> "Pipeline":
    """Loads an export as a pipeline with diffusers' argument names. Raises KilnError if it cannot run here."""
    from sdkiln.exports.checks import failed_check_warnings
    from sdkiln.exports.placement import open_export
    from sdkiln.exports.running import runnable_export
    from sdkiln.exports.weights import weights_for, weights_with_loras
    from sdkiln.jobs.worker import Worker

    try:
        folder, manifest = open_export(export)
        runnable, model = runnable_export(folder), weights_for(folder, manifest)
    except KilnError as error:
        raise KilnError(error.finding.with_commands(os.fspath(export))) from None

    from sdkiln_backends.pipelines.pipeline import open_pipeline, warn_in_python

    for warning in failed_check_warnings(folder, manifest):
        warn_in_python(warning)
    start_worker = None if runnable.launch.is_apps_own else functools.partial(Worker, runnable.launch, os.environ)
    with_loras = functools.partial(weights_with_loras, folder, manifest)
    return open_pipeline(folder, runnable.backend, start_worker, model, with_loras)
