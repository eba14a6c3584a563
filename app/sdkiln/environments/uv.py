"""The uv commands that make an environment, and what their failures mean."""

import os
import re
import sys
import urllib.parse
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sdkiln.environments.pinned import uv_defaults
from sdkiln.environments.sets import VersionSet
from sdkiln.system.processes import venv_python
from sdkiln_backends.protocol.findings import DISK_ADVICE, Category, Finding

TORCH_MIRROR_VARIABLE = "SDKILN_TORCH_INDEX"
_TORCH_INDEX = "https://download.pytorch.org/whl"
_CUDA_DOWNLOAD, _CUDA_INSTALLED = 3000 * 10**6, 4600 * 10**6  # what PyPI's torch brings with it on Linux
_STUB_FAILED = r"InstallFailedError|special placeholder package"
_UNREACHABLE = (
    r"error sending request|Failed to (fetch|download)|dns error|Request failed|timed out|was disabled|urlopen"
)
_NO_SOLUTION = "No solution found"
_NETWORK = "Check the connection and any proxy (HTTPS_PROXY), or name a mirror in UV_DEFAULT_INDEX. Then try again."
_CAUSES: list[tuple[str, str, Category, str, str]] = [
    (r"No space left|not enough space|quota exceeded", "disk-full", "disk-space", "the disk is full", DISK_ADVICE),
    (
        r"(?i)certificate|UnknownIssuer",
        "install-untrusted",
        "configuration",
        "the download's certificate is not trusted",
        "If a company proxy signs your traffic, name its certificate in SSL_CERT_FILE.",
    ),
    (
        f"{_UNREACHABLE}|{_STUB_FAILED}",
        "install-offline",
        "missing-dependency",
        "its packages could not be downloaded",
        _NETWORK,
    ),
    (
        f"{_NO_SOLUTION}|no wheels with a matching|doesn't have a source distribution",
        "install-unavailable",
        "version-mismatch",
        "a package is not available for this system and Python",
        "Choose another release (`sdkiln env` lists them), or use an environment of your own with --python.",
    ),
]


def downloads_folder(folder: Path) -> Path:
    return folder / "downloads"


def uv_commands(wanted: VersionSet, folder: Path, variables: Mapping[str, str] = os.environ) -> list[list[str]]:
    """The commands that install a set into `folder`/files. They write only inside `folder`."""
    from uv import find_uv_bin

    uv, files, limits = find_uv_bin(), folder / "files", folder / "constraints.txt"
    limits.write_text("".join(f"{line}\n" for line in (*wanted.constraints, *wanted.indirect)), "utf-8")
    # By its bare name, since uv splits this option's value at spaces.
    install = [uv, "pip", "install", "--compile-bytecode", "--constraints", limits.name]
    install += [] if wanted.resolve else ["--no-deps"]
    install += ["--index-strategy", "unsafe-best-match"] if _extra_indexes(wanted, variables) else []
    if wanted.torch_backend and not variables.get(TORCH_MIRROR_VARIABLE):
        install += ["--torch-backend", wanted.torch_backend]
    if wanted.kind == "overlay":
        install += ["--python-version", wanted.python] if wanted.python else []
        return [[*install, "--python", sys.executable, "--target", str(files), "--", *wanted.packages]]
    create = [uv, "venv", "--no-project", "--python", wanted.python or sys.executable, str(files)]
    return [create, [*install, "--python", str(venv_python(files)), "--", *wanted.packages]]


def uv_environment(wanted: VersionSet, base: Mapping[str, str], folder: Path) -> dict[str, str]:
    ours = {
        "UV_CACHE_DIR": downloads_folder(folder),
        "UV_PYTHON_INSTALL_DIR": folder / "python",
        "UV_NO_CACHE": "0",
        "UV_LINK_MODE": "hardlink",
        "NO_COLOR": "1",
    }
    kept = {name: value for name, value in base.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    if wanted.older_mirror_variable and (mirror := base.get(wanted.mirror_variable or "")):
        kept[wanted.older_mirror_variable] = mirror
    # Not on the command line, where anyone could read a mirror's password.
    if indexes := _extra_indexes(wanted, base):
        kept["UV_EXTRA_INDEX_URL"] = " ".join([*indexes, *base.get("UV_EXTRA_INDEX_URL", "").split()])
    return uv_defaults(base) | kept | wanted.variables | {name: str(value) for name, value in ours.items()}


def second_choice(wanted: VersionSet, output: str, variables: Mapping[str, str]) -> tuple[VersionSet, Finding] | None:
    """A set that gets round uv's failure, with a note of what it gives up. None if there is none."""
    said = _complaint(output)
    if wanted.kind == "venv" and wanted.torch_backend and _unreached(_torch_index(wanted, variables), said):
        title = "PyTorch's CPU build could not be downloaded, so the much larger one on PyPI is used"
        fix = f"To save about 4.6 GB another time, name a mirror of {_TORCH_INDEX} in {TORCH_MIRROR_VARIABLE}."
        download, installed = wanted.download_bytes + _CUDA_DOWNLOAD, wanted.installed_bytes + _CUDA_INSTALLED
        larger = replace(wanted, torch_backend=None, download_bytes=download, installed_bytes=installed)
        return larger, Finding("torch-from-pypi", "configuration", title, said[:400], fix, "warning")
    if wanted.indirect and _NO_SOLUTION in said:
        title = "The pinned releases of its dependencies could not be installed, so uv chooses them"
        remark = Finding("pins-relaxed", "version-mismatch", title, said[:400], severity="warning")
        return replace(wanted, indirect=[]), remark
    return None


def explain_uv(wanted: VersionSet, output: str, log: Path, variables: Mapping[str, str]) -> Finding:
    said = _complaint(output)
    evidence = f"uv said:\n{said[:1200]}\nNothing was left behind."
    if from_stub := re.search(_STUB_FAILED, said):  # the rest is a traceback, and advice that is for pip
        reasons = re.findall(
            r"(?m)^\W*(?:[\w.]+\.)?(?:URLError|HTTPError|RuntimeError|OSError|AssertionError): (.+)", said
        )
        where = _without_passwords(_vendor_index(wanted, variables) or "")
        evidence = " ".join(
            [f"PyPI has only a stub, which downloads from {where}.", *reasons[:1], "Nothing was left behind."]
        )
    for pattern, code, category, cause, fix in _CAUSES:
        if re.search(pattern, " ".join(said.split())):
            advice = _mirror_advice(wanted, said, bool(from_stub), variables) if fix is _NETWORK else None
            return Finding(code, category, f"{wanted.title} was not installed: {cause}", evidence, advice or fix)
    fix = f"Try again, or use an environment of your own with --python. The whole log is {log}"
    return Finding("install-failed", "missing-dependency", f"{wanted.title} was not installed", evidence, fix)


def _mirror_advice(wanted: VersionSet, said: str, from_stub: bool, variables: Mapping[str, str]) -> str | None:
    """Advice for an index other than PyPI that was not reached. A mirror of PyPI does not help with those."""
    if from_stub or _unreached(_vendor_index(wanted, variables), said):
        index, variable = wanted.index, wanted.mirror_variable
    elif _unreached(_torch_index(wanted, variables), said):
        index, variable = _TORCH_INDEX, TORCH_MIRROR_VARIABLE
    else:
        return None
    return (
        f"Allow {index} in your firewall or proxy (HTTPS_PROXY), or name a mirror of it in {variable}. Then try again."
    )


def _vendor_index(wanted: VersionSet, variables: Mapping[str, str]) -> str | None:
    return wanted.index and (variables.get(wanted.mirror_variable or "") or wanted.index)


def _torch_index(wanted: VersionSet, variables: Mapping[str, str]) -> str | None:
    root = variables.get(TORCH_MIRROR_VARIABLE) or _TORCH_INDEX
    return wanted.torch_backend and f"{root.rstrip('/')}/{wanted.torch_backend}"


def _extra_indexes(wanted: VersionSet, variables: Mapping[str, str]) -> list[str]:
    vendors = None if wanted.via_stub else _vendor_index(wanted, variables)
    torchs = _torch_index(wanted, variables) if variables.get(TORCH_MIRROR_VARIABLE) else None  # uv knows the usual one
    return list(filter(None, (vendors, torchs)))


def _unreached(index: str | None, said: str) -> bool:
    """Whether uv's complaint is that it could not download from this index, or from the hosts that store its files."""
    if not (index and re.search(_UNREACHABLE, " ".join(said.split()))):
        return False
    parts = urllib.parse.urlsplit(_without_passwords(index))
    place = "pytorch.org" if index.startswith(_TORCH_INDEX) else parts.netloc + parts.path.rstrip("/")
    return place in "".join(said.split())


def _complaint(output: str) -> str:
    start = re.search(r"(?m)^\s*(error:|×)", output)
    return _without_passwords(output[start.start() if start else 0 :].strip())


def _without_passwords(text: str) -> str:
    return re.sub(r"://[^/@\s]+@", "://", text)
