"""The latest check of an export, kept beside its manifest."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path

from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.records import RecordError, read_record, write_record

_FOLDER, _RESULT = "check", "result.json"


def store_check(export: Path, check: Check) -> None:
    """Saves the check and its pictures in the export, with relative paths so that the export can be moved."""
    folder = export / _FOLDER
    folder.mkdir(exist_ok=True)
    for picture in check.pictures:
        shutil.copyfile(picture.path, folder / picture.path.name)
    pictures = [replace(picture, path=Path(picture.path.name)) for picture in check.pictures]
    write_record(folder / _RESULT, replace(check, pictures=pictures))


def stored_check(export: Path) -> Check | None:
    with contextlib.suppress(OSError, RecordError):
        check = read_record(Check, export / _FOLDER / _RESULT)
        pictures = [replace(picture, path=export / _FOLDER / picture.path.name) for picture in check.pictures]
        return replace(check, pictures=pictures)
    return None
