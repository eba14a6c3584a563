"""Deletes an export in a way that can be undone."""

import contextlib
from pathlib import Path

from sdkiln.exports.known import drawing_lock, forget_export
from sdkiln.exports.placement import is_export
from sdkiln.jobs.listing import job_under_way
from sdkiln.system.locks import is_held
from sdkiln_backends.protocol.findings import failure


def require_deletable(folder: Path) -> None:
    """Raises KilnError unless this is an export that nothing is using or waiting to use."""
    if not is_export(folder):
        raise failure("export-not-found", "configuration", f"{folder} is not an export", fix="Nothing was deleted.")
    title = f"{folder.name} is in use, so it was not deleted"
    if job := job_under_way(lambda text: _is_path_of(text, folder)):
        evidence, fix = f'"{job.order().title}" needs it.', f"Wait for that job, or stop it: sdkiln cancel {job.id}"
        raise failure("export-in-use", "configuration", title, evidence, fix)
    if drawing_lock(folder).exists() and is_held(drawing_lock(folder)):
        evidence, fix = "A window is drawing with it.", "Wait for the picture, or stop it there."
        raise failure("export-in-use", "configuration", title, evidence, fix)


def trash_export(folder: Path) -> None:
    """Moves an export to the trash. Where there is no trash, nothing is deleted."""
    from send2trash import send2trash

    require_deletable(folder)
    try:
        send2trash(folder)
    except OSError as error:
        title = f"{folder.name} could not be moved to the trash"
        fix = f"Close any program that uses it. If its drive has no trash, delete the folder yourself: {folder}"
        raise failure("trash-failed", "configuration", title, f"{error}.", fix) from error
    forget_export(folder)


def _is_path_of(text: str, folder: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return Path(text).is_absolute() and folder.samefile(text)
    return False
