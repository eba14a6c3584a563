"""Machines for the C stand-in of NVML, which the real pynvml loads."""

import functools
import hashlib
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from filelock import FileLock

GIB = 1 << 30
_SOURCE = Path(__file__).with_name("nvml.c")


@dataclass
class User:
    pid: int | str  # or the file in which a process leaves its id
    megabytes: int = 0  # 0 where the driver does not say, as on Windows
    load: int = 0


@dataclass
class Card:
    name: str
    capability: tuple
    total: int
    used: int = 0
    load: int | None = 0
    users: list = field(default_factory=list)
    slices: list | None = None  # Cards, with None for an empty place
    error: int = 0


def rtx_4090(**changes):
    return Card("NVIDIA GeForce RTX 4090", (8, 9), 24 * GIB, **changes)


def a100(**changes):
    return Card("NVIDIA A100-SXM4-40GB", (8, 0), 40 * GIB, **changes)


def driver_variables(*cards, driver="580.95.05", cuda=13000, error=0, hangs=False):
    system = {"DRIVER": driver, "CUDA": cuda, "ERROR": error, "HANGS": int(hangs), "COUNT": len(cards)}
    variables = {f"NVML_SYSTEM_{name}": value for name, value in system.items()}
    for index, card in enumerate(cards):
        variables |= _card(f"GPU{index}", f"GPU-5b1c8e0{index}-0000-4000-8000-000000000000", card)
        variables[f"NVML_GPU{index}_BUS"] = f"00000000:{index + 1:02X}:00.0"
        for place, part in enumerate(card.slices or []):
            variables |= _card(f"GPU{index}S{place}", f"MIG-7e3f{index}{place}00-0000-5000-8000", part) if part else {}
    settled = {name: str(value) for name, value in variables.items() if value is not None}
    return settled | {"LD_LIBRARY_PATH": str(_library_folder()), "CUDA_VISIBLE_DEVICES": None}


def _card(prefix, uuid, card):
    values = {"NAME": card.name, "UUID": uuid, "TOTAL": card.total, "USED": card.used, "LOAD": card.load}
    values |= dict(zip(("MAJOR", "MINOR"), card.capability, strict=False))
    values |= {"MIG": int(card.slices is not None), "ERROR": card.error, "USERS": len(card.users)}
    for index, user in enumerate(card.users):
        values |= {f"USER{index}_PID": user.pid, f"USER{index}_MIB": user.megabytes, f"USER{index}_LOAD": user.load}
    return {f"NVML_{prefix}_{name}": value for name, value in values.items()}


@functools.cache
def _library_folder():
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the stand-in for NVML needs Linux and a C compiler")
    folder = _SOURCE.parents[2] / "build" / f"nvml-{hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (library := folder / "libnvidia-ml.so.1").exists():
            subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", library, _SOURCE], check=True)
    return folder
