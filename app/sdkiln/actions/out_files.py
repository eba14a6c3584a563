"""Validates the file that --out names. Its suffix must fit its kind, so that a slip cannot overwrite a model."""

from pathlib import Path

from sdkiln.system.files import require_writable
from sdkiln_backends.protocol.findings import KilnError, failure


def picture_path(out: Path) -> Path:
    if out.is_dir():
        raise _misnamed(out, "a PNG file", ".png", out / "picture.png")
    return _ending_in(out, "a PNG file", (".png",))


def report_path(out: Path) -> Path:
    """The path for a selftest's report. If `out` is a folder, the report goes inside it."""
    return _ending_in(out / "selftest.md" if out.is_dir() else out, "a text file", (".md", ".txt"))


def _ending_in(out: Path, what: str, suffixes: tuple[str, ...]) -> Path:
    if out.suffix.lower() not in suffixes:
        raise _misnamed(out, what, " or ".join(suffixes), out.with_suffix(suffixes[0]))
    require_writable(out.parent)
    return out


def _misnamed(out: Path, what: str, ending: str, example: Path) -> KilnError:
    fix = f"Give a file name that ends in {ending}, such as {example}"
    return failure("argument-invalid", "configuration", f"{out} is not the name of {what}", fix=fix)
