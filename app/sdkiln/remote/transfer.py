"""Uploads and downloads. An interrupted transfer resumes where it stopped, and each is verified by hash."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

from sdkiln.remote.link import Link
from sdkiln.system.files import file_stamp
from sdkiln.system.keys import cache_key
from sdkiln.system.paths import home, inside_folder
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.manifest import FileRecord
from sdkiln_backends.protocol.records import RecordError, read_record, to_json, write_record
from sdkiln_backends.protocol.sharing import when_free
from sdkiln_backends.protocol.units import MIB

OnProgress = Callable[[int], object]  # called with the number of bytes done so far


class _PieceSizer:
    """Pieces grow on a fast link, where each costs a round trip, and shrink on a slow one, so that progress shows."""

    def __init__(self) -> None:
        self._size, self._started = MIB // 4, time.monotonic()

    def next_size(self) -> int:
        seconds, self._started = time.monotonic() - self._started, time.monotonic()
        self._size = min(16 * MIB, max(MIB // 4, self._size * 2 if seconds < 0.7 else self._size // 2))
        return self._size


def file_record(path: Path, on_progress: OnProgress) -> FileRecord:
    """Returns a file's size and hash. They are cached, so a model is hashed once for all machines and jobs."""
    note = home() / "sent" / cache_key("file", path, *file_stamp(path))
    with contextlib.suppress(OSError, RecordError):
        return read_record(FileRecord, note)
    record = FileRecord(path.stat().st_size, _sha256(path, on_progress))
    note.parent.mkdir(parents=True, exist_ok=True)
    write_record(note, record)
    return record


def folder_key(files: dict[str, FileRecord]) -> str:
    return hashlib.sha256(json.dumps(to_json(files), sort_keys=True).encode()).hexdigest()[:24]


def upload(link: Link, files: dict[str, FileRecord], sources: dict[str, Path], on_progress: OnProgress) -> None:
    key, done, sizer = folder_key(files), 0, _PieceSizer()
    for name, record in files.items():
        offset = link.ask("received_bytes", key=key, name=name, size=record.size)
        with sources[name].open("rb") as file:
            while offset is not None:
                file.seek(offset)
                if not (piece := file.read(sizer.next_size())) and offset < record.size:
                    raise failure("model-changed", "model-access", f"{name} shrank while it was sent", fix="Try again.")
                place = {"key": key, "name": name, "offset": offset, "size": record.size, "sha256": record.sha256}
                offset, _ = link.call("receive_piece", piece, **place)
                on_progress(done + (record.size if offset is None else offset))
        done += record.size


def download(link: Link, job: str, files: dict[str, FileRecord], folder: Path, on_progress: OnProgress) -> None:
    """Downloads the files of the remote job's export into `folder`."""
    done, sizer = 0, _PieceSizer()

    def still_working(_: int) -> None:
        on_progress(done)

    for name, record in files.items():
        path = inside_folder(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = folder / f".{record.sha256[:16].encode().hex()}"
        if not (path.exists() and _sha256(path, still_working) == record.sha256):
            with partial.open("ab") as file:
                while file.tell() < record.size:
                    wanted = min(sizer.next_size(), record.size - file.tell())
                    if not file.write(link.call("read", job=job, name=name, offset=file.tell(), size=wanted)[1]):
                        break
                    on_progress(done + file.tell())
                file.flush()
                os.fsync(file.fileno())
            if _sha256(partial, still_working) != record.sha256:
                partial.unlink()
                title, fix = f"{name} arrived damaged", "Resume the job, which fetches it again."
                evidence = "Its hash differs from the manifest's."
                raise failure("transfer-damaged", "engine-mismatch", title, evidence, fix)
            when_free(partial.replace, path)
        done += record.size


def _sha256(path: Path, on_progress: OnProgress) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(8 * MIB):
            digest.update(piece)
            on_progress(file.tell())
    return digest.hexdigest()
