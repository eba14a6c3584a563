"""The far side's copies of what was sent to it, each in a folder named by its contents' hash."""

import hashlib
import shutil
from pathlib import Path

from sdkiln.system.locks import holding
from sdkiln.system.paths import home, inside_folder, nearest_existing
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.units import MIB, bytes_text

_SPARE_BYTES = 200 * MIB


def received_folder(key: str) -> Path:
    return inside_folder(home() / "received", key)


def received_bytes(key: str, name: str, size: int) -> int | None:
    """Returns how many of the file's bytes have arrived, or None if it is complete and verified."""
    path = inside_folder(received_folder(key), name)
    if path.exists():
        return None
    have = _partial(path).stat().st_size if _partial(path).exists() else 0
    if (free := shutil.disk_usage(nearest_existing(path)).free) < size - have + _SPARE_BYTES:
        title, fix = "The other machine has no room for the upload", f"Free some space in {home()} there."
        evidence = f"{name} is {bytes_text(size)}, and {bytes_text(free)} is free."
        raise failure("disk-short", "disk-space", title, evidence, fix)
    return have


def receive_piece(key: str, name: str, offset: int, size: int, sha256: str, data: bytes) -> int | None:
    """Appends a piece, and returns as `received_bytes` does. One out of order, as from a second job, is dropped."""
    path = inside_folder(received_folder(key), name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with holding(home() / "received" / f"{key}.lock", 280) as alone:
        if path.exists():
            return None
        with _partial(path).open("ab") as file:
            if alone and file.tell() == offset:
                file.write(data)
            if (have := file.tell()) < size or not alone:
                return have
        with _partial(path).open("rb") as whole:
            is_sound = hashlib.file_digest(whole, "sha256").hexdigest() == sha256
        if not is_sound:
            _partial(path).unlink()
            title, fix = f"{name} arrived damaged", "Resume the job, which sends it again."
            raise failure("transfer-damaged", "model-access", title, "Its hash differs from the one here.", fix)
        _partial(path).rename(path)
    return None


def _partial(path: Path) -> Path:
    return path.with_name(f".{hashlib.sha256(path.name.encode(errors='replace')).hexdigest()[:16]}.partial")
