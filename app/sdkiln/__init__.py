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
    from sdkiln.exports.running import runnable_export
    from sdkiln.jobs.worker import Worker

    try:
        runnable = runnable_export(export)
    except KilnError as error:
        raise KilnError(error.finding.with_commands(os.fspath(export))) from None

    from sdkiln_backends.pipelines.pipeline import open_pipeline

    start_worker = functools.partial(Worker, runnable.launch, os.environ)
    return open_pipeline(runnable.folder, runnable.backend, None if runnable.launch.is_apps_own else start_worker)
