"""Explains whatever file someone sends: a log in any form, a zip of logs, or a bundle."""

import zipfile
from dataclasses import replace
from pathlib import Path

from sdkiln.support.bundles.contents import Bundle
from sdkiln.support.bundles.reading import DAMAGE, is_bundle, open_zip, read_bundle, unpacks_safely
from sdkiln.support.diagnosis.explain import Explanation, explain_log
from sdkiln.support.diagnosis.log_files import LONGEST_DEFLATED, LONGEST_LOG, LogTooLongError, decoded_chunks
from sdkiln_backends.protocol.findings import KilnError, failure


def open_file(path: Path) -> Explanation | Bundle:
    if not path.exists() or path.is_dir():
        title = f"{path} is a folder" if path.is_dir() else f"There is no file {path}"
        raise failure("log-not-found", "configuration", title, fix="Give a log file or a bundle's zip.")
    if path.stat().st_size > LONGEST_LOG:
        raise LogTooLongError(LONGEST_LOG)
    with path.open("rb") as file:
        if not (path.is_file() and file.peek(4).startswith((b"PK\x03\x04", b"PK\x05\x06"))):
            return explain_log(decoded_chunks(file))
    with open_zip(path) as archive:
        return read_bundle(path) if is_bundle(archive) else _explain_members(archive, path)


def _explain_members(archive: zipfile.ZipFile, path: Path) -> Explanation:
    read: dict[str, Explanation] = {}
    members, room = list(filter(unpacks_safely, archive.infolist())), LONGEST_DEFLATED
    if sum(member.file_size for member in members) > room:
        raise LogTooLongError(LONGEST_DEFLATED)

    def counted(chunk: bytes) -> bytes:  # the logs may be packed themselves
        nonlocal room
        if (room := room - len(chunk)) < 0:
            raise LogTooLongError(LONGEST_DEFLATED)
        return chunk

    for member in members:
        try:
            with archive.open(member) as file:
                read[member.filename] = explain_log(map(counted, decoded_chunks(file)))
        except LogTooLongError:
            raise
        except (KilnError, *DAMAGE):
            continue
    if not read:
        title = f"{path.name} is not a bundle, and holds no log that can be read"
        raise failure("bundle-unreadable", "configuration", title, fix="Unpack it, and give the log itself.")
    name = min(read, key=lambda name: read[name].weight)
    first, *others = read[name].findings
    return replace(read[name], findings=[replace(first, evidence=f"In {name[:200]}:\n{first.evidence}"), *others])
