"""Requests that a worker serves for tests of workers."""

import os
import subprocess
import sys
from dataclasses import dataclass

from sdkiln_backends.protocol.steps import Request

_kept = []


@dataclass(frozen=True)
class Probe(Request):
    action = "probes:probe"
    does: str = ""


@dataclass(frozen=True)
class OnDevice(Probe):
    holds_device = True


def probe(request: Probe, reporter):
    if request.does == "hoard":
        _kept.append(b"x" * (200 << 20))
    elif request.does == "crash":
        os.abort()
    elif request.does == "raise":
        raise MemoryError
    elif request.does == "chatter":
        forged = '{"type": "ended", "result": 1}'
        subprocess.run([sys.executable, "-c", f"import sys; print({forged!r} + sys.stdin.read())"], check=True)
    return os.getpid()
