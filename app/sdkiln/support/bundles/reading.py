"""Opens a bundle, which may come from anyone."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from sdkiln.jobs.view import State, StepState
from sdkiln.support.bundles import contents
from sdkiln.support.bundles.contents import Bundle, Gap, Index, plain_json
from sdkiln_backends.protocol.findings import KilnError, failure
from sdkiln_backends.protocol.records import Json, RecordError, from_json
from sdkiln_backends.protocol.units import MIB, bytes_text

LARGEST_ZIP, LARGEST_MEMBER, LARGEST_UNPACKED, MOST_MEMBERS = 64 * MIB, 4 * MIB, 32 * MIB, 2000
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError)
_SAFE_NAME = re.compile(r"(?:app/|job/|job/logs(?:-\d{1,4})?/)?[\w-]{1,100}\.(?:jsonl?|log|txt|md|html)", re.ASCII)
_WINDOWS_DEVICE = re.compile(r"(?i)(?:^|/)(?:con|prn|aux|nul|com\d|lpt\d)\.")
_SAFE_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
_MOST_EVENTS, _MOST_STEPS, _MOST_FINDINGS, _LONGEST_TEXT = 10_000, 300, 50, 20_000


def open_zip(path: Path) -> zipfile.ZipFile:
    if path.stat().st_size > LARGEST_ZIP:
        raise _refusal(path, f"It is over the limit of {bytes_text(LARGEST_ZIP)}.")
    data = path.read_bytes()
    if data.count(b"PK\x01\x02") > MOST_MEMBERS:  # counted first, since listing them takes memory
        raise _refusal(path, f"It holds over the limit of {MOST_MEMBERS:,} files.")
    try:
        return zipfile.ZipFile(io.BytesIO(data))
    except DAMAGE as error:
        raise _refusal(path, f"It is damaged or cut short: {error}.") from error


def is_bundle(archive: zipfile.ZipFile) -> bool:
    return _top_folder(archive) is not None


def unpacks_safely(member: zipfile.ZipInfo) -> bool:
    """Allows only stored and deflated files, since zipfile unpacks the other methods without a size limit."""
    return member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) and not _is_folder(member)


def _is_folder(member: zipfile.ZipInfo) -> bool:
    return member.filename.endswith(("/", "\\"))  # Python 3.11's own is_dir() raises on a damaged zip's empty name


def read_bundle(path: Path) -> Bundle:
    """Reads a bundle into memory. Odd or oversized files are listed as left out, and nested zips stay unopened."""
    with open_zip(path) as archive:
        if (top := _top_folder(archive)) is None:
            raise _refusal(path, f"It has no {contents.INDEX}.")
        files, gaps = _members(archive, top)
    raw = _trimmed(plain_json(files.get(contents.INDEX, "")))
    if not isinstance(raw, dict) or raw.get("format") != contents.FORMAT:
        reason = next((gap.reason for gap in gaps if gap.part == contents.INDEX), "It is damaged, or not SD Kiln's.")
        raise _refusal(path, f"Its {contents.INDEX} cannot be read. {reason}")
    if isinstance(raw.get("version"), int) and raw["version"] > contents.BUNDLE_VERSION:
        title, fix = f"{path.name} was made by a newer SD Kiln", "Update SD Kiln, or unzip it and open report.html."
        raise failure("bundle-too-new", "version-mismatch", title, fix=fix)
    try:
        index = from_json(Index, raw)
    except RecordError as error:
        raise _refusal(path, f"Its {contents.INDEX} is damaged: {error}.") from error
    index = replace(index, findings=index.findings[:_MOST_FINDINGS], left_out=[*index.left_out, *gaps][:_MOST_FINDINGS])
    if contents.JOURNAL in files:
        events = _safe_events(Bundle(index, files).events()[-_MOST_EVENTS:])
        files[contents.JOURNAL] = "".join(json.dumps(event) + "\n" for event in events)
    if contents.ORDER in files:
        files[contents.ORDER] = json.dumps(_trimmed(plain_json(files[contents.ORDER])), indent=1)
    return Bundle(index, files)


def unpack_job(bundle: Bundle, into: Path) -> Path:
    """Writes out the job's folder for the job view. The bundle must come from `read_bundle`, which vets names."""
    job = bundle.index.job or ""
    folder = into / (job if re.fullmatch(r"[0-9a-f-]{1,40}", job) else "job")
    for name, text in bundle.files.items():
        if name.startswith(f"{contents.JOB_FOLDER}/"):
            path = folder.joinpath(*name.split("/")[1:])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode(errors="replace"))
    return folder


def _top_folder(archive: zipfile.ZipFile) -> str | None:
    """Finds the folder that holds the index, which is not the root if someone unpacked and rezipped the bundle."""
    names = [name.replace("\\", "/") for name in archive.namelist()]
    tops = [name.removesuffix(contents.INDEX) for name in names if name.rpartition("/")[2] == contents.INDEX]
    return min(tops, key=len, default=None)


def _members(archive: zipfile.ZipFile, top: str) -> tuple[dict[str, str], list[Gap]]:
    files, gaps, room = {}, [], LARGEST_UNPACKED
    for member in sorted(archive.infolist(), key=lambda member: not member.filename.endswith(contents.INDEX)):
        name = member.filename.replace("\\", "/").removeprefix(top)
        if _is_folder(member) or name.startswith("__MACOSX/"):
            continue
        if not _SAFE_NAME.fullmatch(name) or _WINDOWS_DEVICE.search(name) or not unpacks_safely(member):
            gaps.append(Gap(name[:100], "It is not a file that a bundle holds."))
        elif member.file_size > min(room, LARGEST_MEMBER):
            limits = f"{bytes_text(LARGEST_MEMBER)} for a file, or {bytes_text(LARGEST_UNPACKED)} for all"
            gaps.append(Gap(name, f"It is over the limit of {limits}."))
        else:
            room -= member.file_size
            try:
                with archive.open(member) as file:
                    files[name] = file.read(member.file_size + 1).decode("utf-8-sig", "replace")
            except DAMAGE:
                gaps.append(Gap(name, "It is damaged."))
    return files, gaps


def _safe_events(events: list[Json]) -> Iterator[Json]:
    """Filters untrusted events, so that none can name a local file or add endless rows."""
    room = {"steps": 20 * _MOST_STEPS, "finding": 4 * _MOST_FINDINGS, "step-started": 4 * _MOST_STEPS}
    ids: set[str] = set()
    for event in map(_trimmed, events):
        kind, steps = event["type"], event.get("steps")
        if kind == "plan":
            steps = [step for step in steps if isinstance(step, dict)] if isinstance(steps, list) else []
            ids |= (named := {str(step.get("id")) for step in steps})
            room["steps"] -= len(steps)
            if room["steps"] < 0 or len(ids) > _MOST_STEPS or not all(map(_SAFE_ID.fullmatch, named)):
                continue
        elif kind in ("finding", "step-started"):
            room[kind] -= 1
            if room[kind] < 0:
                continue
        elif kind == "ended":
            result = event["result"] if isinstance(event.get("result"), dict) else {}
            event["result"] = {key: result[key] for key in ("exit_status", "summary") if key in result}
        states = {"ended": get_args(State), "step-ended": get_args(StepState)}.get(kind)
        if states is None or event.get("state") in states:
            yield event


def _trimmed(value: Any, depth: int = 12) -> Any:
    if isinstance(value, dict):
        return {key: _trimmed(item, depth - 1) for key, item in value.items()} if depth else None
    if isinstance(value, list):
        return [_trimmed(item, depth - 1) for item in value[:_MOST_STEPS]] if depth else None
    return value[:_LONGEST_TEXT].encode(errors="replace").decode() if isinstance(value, str) else value


def _refusal(path: Path, evidence: str) -> KilnError:
    fix = "Ask for a new one, made with `sdkiln bundle`."
    return failure("bundle-unreadable", "configuration", f"{path.name} cannot be opened as a bundle", evidence, fix)
