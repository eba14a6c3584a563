"""Whether an export's files are the ones that were built, and which engines a check has proved wrong."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from sdkiln.system.files import changed_since
from sdkiln.system.hashes import forget_hashes, sha256_of
from sdkiln.system.keys import cache_key
from sdkiln.system.paths import home
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.manifest import Component, Manifest, changed_file, require_files


def require_intact(folder: Path, manifest: Manifest, since_ns: int = 0) -> None:
    """Raises KilnError unless each file has its hash. Files that are untouched since `since_ns` are not read."""
    require_files(folder, manifest)
    for name, record in manifest.files.items():
        if changed_since(folder / name, since_ns) and sha256_of(folder / name) != record.sha256:
            raise changed_file(folder, name)


def learn_from(check: Check, manifest: Manifest) -> None:
    """Notes what the check found wrong, so that no later export reuses it."""
    if any(finding.code == "export-damaged" for finding in check.findings):
        # A failing disk changes bytes and leaves the stamp, and it may have done so in the cache.
        forget_hashes({record.sha256 for record in manifest.files.values()})
    wrong = {finding.component for finding in check.findings if finding.code == "engine-wrong"}
    for part in manifest.components:
        mark = _mark(_engine_hashes(part, manifest))
        with contextlib.suppress(OSError):
            if part.name in wrong:
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()
            elif check.status == "passed":
                mark.unlink()


def is_proved_wrong(engine_hashes: Iterable[str]) -> bool:
    """Whether the engine whose files have these hashes failed its latest comparison with PyTorch."""
    return _mark(engine_hashes).exists()


def has_wrong_engine(manifest: Manifest) -> bool:
    return any(is_proved_wrong(_engine_hashes(part, manifest)) for part in manifest.components)


def _engine_hashes(part: Component, manifest: Manifest) -> list[str]:
    folder = Path(part.engine).parent
    return [
        file.sha256 for name, file in manifest.files.items() if Path(name).parent == folder and name != part.reference
    ]


def _mark(engine_hashes: Iterable[str]) -> Path:
    return home() / "wrong-engines" / cache_key("engine", sorted(engine_hashes))
