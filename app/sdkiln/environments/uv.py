"""The uv commands that make an environment, and what their failures mean."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

from sdkiln.environments.pinned import uv_defaults
from sdkiln.environments.sets import VersionSet
from sdkiln.system.processes import venv_python
from sdkiln_backends.protocol.findings import DISK_ADVICE, Category, Finding

_NETWORK = "Check the connection and any proxy (HTTPS_PROXY), or name a mirror in UV_DEFAULT_INDEX. Then try again."
_CAUSES: list[tuple[str, str, Category, str, str]] = [
    (r"No space left|not enough space|quota exceeded", "disk-full", "disk-space", "the disk is full", DISK_ADVICE),
    (
        r"certificate|UnknownIssuer",
        "install-untrusted",
        "configuration",
        "the download's certificate is not trusted",
        "If a company proxy signs your traffic, name its certificate in SSL_CERT_FILE.",
    ),
    (
        r"error sending request|Failed to (fetch|download)|dns error|Request failed|timed out|was disabled|urlopen",
        "install-offline",
        "missing-dependency",
        "its packages could not be downloaded",
        _NETWORK,
    ),
    (
        r"No solution found|no wheels with a matching|doesn't have a source distribution",
        "install-unavailable",
        "version-mismatch",
        "a package is not available for this system and Python",
        "Choose another release (`sdkiln env` lists them), or use an environment of your own with --python.",
    ),
]


def downloads_folder(folder: Path) -> Path:
    return folder / "downloads"


def uv_commands(wanted: VersionSet, folder: Path) -> list[list[str]]:
    """The commands that install a set into `folder`/files. They write only inside `folder`."""
    from uv import find_uv_bin

    uv, files, limits = find_uv_bin(), folder / "files", folder / "constraints.txt"
    limits.write_text("".join(f"{line}\n" for line in wanted.constraints), "utf-8")
    # By its bare name, since uv splits this option's value at spaces.
    install = [uv, "pip", "install", "--compile-bytecode", "--constraints", limits.name]
    install += [] if wanted.resolve else ["--no-deps"]
    install += ["--extra-index-url", wanted.index, "--index-strategy", "unsafe-best-match"] if wanted.index else []
    install += ["--torch-backend", wanted.torch_backend] if wanted.torch_backend else []
    if wanted.kind == "overlay":
        install += ["--python-version", wanted.python] if wanted.python else []
        return [[*install, "--python", sys.executable, "--target", str(files), "--", *wanted.packages]]
    create = [uv, "venv", "--no-project", "--python", wanted.python or sys.executable, str(files)]
    return [create, [*install, "--python", str(venv_python(files)), "--", *wanted.packages]]


def uv_environment(base: Mapping[str, str], folder: Path) -> dict[str, str]:
    ours = {
        "UV_CACHE_DIR": downloads_folder(folder),
        "UV_PYTHON_INSTALL_DIR": folder / "python",
        "UV_NO_CACHE": "0",
        "UV_LINK_MODE": "hardlink",
        "NO_COLOR": "1",
    }
    kept = {name: value for name, value in base.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    return uv_defaults(base) | kept | {name: str(value) for name, value in ours.items()}


def explain_uv(wanted: VersionSet, output: str, log: Path) -> Finding:
    start = re.search(r"(?m)^\s*(error:|×)", output)
    said = re.sub(r"://[^/@\s]+@", "://", output[start.start() if start else 0 :].strip())[:1200]
    evidence = f"uv said:\n{said}\nNothing was left behind."
    for pattern, code, category, cause, fix in _CAUSES:
        if re.search(pattern, " ".join(said.split())):
            return Finding(code, category, f"{wanted.title} was not installed: {cause}", evidence, fix)
    fix = f"Try again, or use an environment of your own with --python. The whole log is {log}"
    return Finding("install-failed", "missing-dependency", f"{wanted.title} was not installed", evidence, fix)
