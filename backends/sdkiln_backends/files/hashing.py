"""Content hashes of files and of a model's parts."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from ..protocol.events import Progress, Reporter
from ..protocol.manifest import FileRecord
from ..protocol.steps import HashWeights, WeightHashes
from ..protocol.units import MIB


def read_pieces(path: Path, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
    left = path.stat().st_size - offset if length is None else length
    with path.open("rb", buffering=0) as file:
        file.seek(offset)
        while left and (piece := file.read(min(left, 4 * MIB))):
            left -= len(piece)
            yield piece


def record_file(path: Path, progress: Progress | None = None) -> FileRecord:
    digest, done, size = hashlib.sha256(), 0, path.stat().st_size
    for piece in read_pieces(path):
        digest.update(piece)
        done += len(piece)
        if progress:
            progress(done / size, f"Hashing {path.name}")
    return FileRecord(done, digest.hexdigest())


def seal_file(path: Path, progress: Progress | None = None) -> FileRecord:
    """For a file that a step has made: once it is recorded, a power cut cannot take it back."""
    record = record_file(path, progress)
    with path.open("rb+") as file:
        os.fsync(file.fileno())
    return record


def hash_weights(request: HashWeights, reporter: Reporter) -> WeightHashes:
    """A part's hash covers its tensors' names, types, shapes, bytes and LoRAs, but not the files that hold them."""
    total = sum(each.length for part in request.parts.values() for tensor in part.values() for each in tensor.pieces)
    done, hashes = 0, {}
    for role, weights in request.parts.items():
        digest = hashlib.sha256()
        for name, tensor in sorted(weights.items()):
            for each in tensor.pieces:
                scales = [change.scale for change in each.changes]
                digest.update(repr((name, each.dtype, each.shape, each.transposed, *each.strides, *scales)).encode())
                for piece in read_pieces(Path(each.file), each.offset, each.length):
                    digest.update(piece)
                    done += len(piece)
                    reporter.progress(done / total, "Hashing the weights")
        hashes[role] = digest.hexdigest()
    return WeightHashes(hashes)
