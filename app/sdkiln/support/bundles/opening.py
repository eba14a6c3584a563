"""Explains whatever file someone sends: a log in any form, a zip of logs, or a bundle."""

import contextlib
import itertools
import zipfile
from dataclasses import replace
from pathlib import Path

from sdkiln.support.bundles.contents import Bundle
from sdkiln.support.bundles.reading import DAMAGE, is_bundle, open_zip, read_bundle, unpacks_safely
from sdkiln.support.diagnosis.explain import Explanation, explain_log
from sdkiln.support.diagnosis.logtext import decoded_chunks, refuse_if_too_long
from sdkiln_backends.protocol.findings import KilnError, failure

_MOST_CHUNKS_FROM_A_ZIP = 2400  # of a quarter of a MiB, or of a whole small file


def open_file(path: Path) -> Explanation | Bundle:
    if not path.exists() or path.is_dir():
        title = f"{path} is a folder" if path.is_dir() else f"There is no file {path}"
        raise failure("log-not-found", "configuration", title, fix="Give a log file or a bundle's zip.")
    refuse_if_too_long(path.stat().st_size)
    with path.open("rb") as file:
        if not (path.is_file() and file.peek(4).startswith((b"PK\x03\x04", b"PK\x05\x06"))):
            return explain_log(decoded_chunks(file))
    with open_zip(path) as archive:
        return read_bundle(path) if is_bundle(archive) else _explain_members(archive, path)


def _explain_members(archive: zipfile.ZipFile, path: Path) -> Explanation:
    read: dict[str, Explanation] = {}
    allowance = itertools.repeat(None, _MOST_CHUNKS_FROM_A_ZIP)
    for member in filter(unpacks_safely, archive.infolist()):
        with contextlib.suppress(KilnError, *DAMAGE), archive.open(member) as file:
            chunks = (chunk for _, chunk in zip(allowance, decoded_chunks(file), strict=False))
            read[member.filename] = explain_log(chunks)
    if next(allowance, "spent") == "spent" or not read:
        title = f"{path.name} is not a bundle, and holds {'too much to read' if read else 'no log that can be read'}"
        raise failure("bundle-unreadable", "configuration", title, fix="Unpack it, and give the log itself.")
    name = min(read, key=lambda name: read[name].weight)
    first, *others = read[name].findings
    return replace(read[name], findings=[replace(first, evidence=f"In {name[:200]}:\n{first.evidence}"), *others])
