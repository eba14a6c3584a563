"""Brings an export's files together in one folder."""

import os
from pathlib import Path

from ..protocol.events import Progress, Reporter, share
from ..protocol.records import write_record
from ..protocol.steps import Gather, Gathered
from .hashing import read_pieces, record_file


def gather(request: Gather, reporter: Reporter) -> Gathered:
    sources = {**request.copied, **request.linked}
    total, done = sum(source.stat().st_size for source in sources.values()), 0
    for name, source in sources.items():
        destination, size = request.destination / name, source.stat().st_size
        destination.parent.mkdir(parents=True, exist_ok=True)
        if not (name in request.linked and size >= request.link_from_bytes and _link(source, destination)):
            _copy(source, destination, share(reporter.progress, done / total, (done + size) / total))
        done += size
    for name, content in request.written.items():
        (request.destination / name).parent.mkdir(parents=True, exist_ok=True)
        write_record(request.destination / name, content)
    return Gathered({name: record_file(request.destination / name) for name in (*request.copied, *request.written)})


def _link(source: Path, destination: Path) -> bool:
    try:
        destination.hardlink_to(source)
    except OSError:  # another volume, or a file system without links
        return False
    return True


def _copy(source: Path, destination: Path, progress: Progress) -> None:
    size = source.stat().st_size
    with destination.open("xb") as file:
        for piece in read_pieces(source):
            file.write(piece)
            progress(file.tell() / size, f"Copying {destination.parent.name}")
        file.flush()
        os.fsync(file.fileno())
