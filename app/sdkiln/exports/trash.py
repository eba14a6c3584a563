"""Deletes an export in a way that can be undone."""

from pathlib import Path

from sdkiln.exports.known import forget_export
from sdkiln.exports.placement import is_export
from sdkiln_backends.protocol.findings import failure


def trash_export(folder: Path) -> None:
    """Moves an export to the trash. Where there is no trash, nothing is deleted."""
    from send2trash import send2trash

    if not is_export(folder):
        raise failure("export-not-found", "configuration", f"{folder} is not an export", fix="Nothing was deleted.")
    try:
        send2trash(folder)
    except OSError as error:
        title = f"{folder.name} could not be moved to the trash"
        fix = f"Close any program that uses it. If its drive has no trash, delete the folder yourself: {folder}"
        raise failure("trash-failed", "configuration", title, f"{error}.", fix) from error
    forget_export(folder)
