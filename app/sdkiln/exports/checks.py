"""The latest check of an export, kept beside its manifest."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path

from sdkiln.exports.integrity import learn_from
from sdkiln.system.keys import cache_key
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.manifest import MANIFEST_NAME, Manifest, read_manifest
from sdkiln_backends.protocol.records import RecordError, read_record, write_record

_FOLDER, _RESULT = "check", "result.json"


def store_check(export: Path, check: Check) -> None:
    """Saves the check and its pictures in the export, with relative paths so that the export can be moved."""
    folder, manifest = export / _FOLDER, read_manifest(export)
    if check.status == "not-run" and (earlier := stored_check(export, manifest)) and earlier.status == "failed":
        return  # only a check that runs can clear a failure
    learn_from(check, manifest)
    folder.mkdir(exist_ok=True)
    for picture in check.pictures:
        shutil.copyfile(picture.path, folder / picture.path.name)
    pictures = [replace(picture, path=Path(picture.path.name)) for picture in check.pictures]
    write_record(folder / _RESULT, replace(check, pictures=pictures, subject=_subject(manifest)))


def stored_check(export: Path, manifest: Manifest | None = None) -> Check | None:
    """The export's latest check, or None if it has none, or only one that was made of other files."""
    with contextlib.suppress(OSError, RecordError, KilnError):
        check = read_record(Check, export / _FOLDER / _RESULT)
        if check.subject in (None, _subject(manifest or read_manifest(export))):
            pictures = [replace(picture, path=export / _FOLDER / picture.path.name) for picture in check.pictures]
            return replace(check, pictures=pictures)
    return None


def checked_at_ns(export: Path) -> int:
    """When the export was last checked, or else made."""
    with contextlib.suppress(OSError):
        return (export / _FOLDER / _RESULT).stat().st_mtime_ns
    return (export / MANIFEST_NAME).stat().st_mtime_ns


def failed_check_warnings(export: Path, manifest: Manifest) -> list[Finding]:
    """The warning for someone who is about to use an export that failed its check, or none."""
    if not (check := stored_check(export, manifest)) or check.status != "failed":
        return []
    title, fix = "This export failed its check", "Its pictures may be wrong. Mend that, and check it again."
    cause = next((each for each in check.findings if each.severity == "error"), None)
    remedies = cause.remedies if cause else []
    return [Finding("check-failed-before", "numerics", title, check.reason, fix, "warning", remedies=remedies)]


def _subject(manifest: Manifest) -> str:
    return cache_key("files", manifest.files, manifest.weight_hashes)
