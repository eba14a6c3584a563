"""Small disks, memory caps and an ordinary user, for tests that run as root on Linux. Others skip."""

import contextlib
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.measuring import control_group

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals or /proc")
NOBODY = 65534


@contextlib.contextmanager
def small_disk(folder, megabytes):
    """Yields a function that changes its size."""

    def mount(options):
        return subprocess.run(
            ["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], capture_output=True, check=False
        )

    folder.mkdir(exist_ok=True)
    if sys.platform != "linux" or os.geteuid() != 0 or mount(f"size={megabytes}m").returncode:
        pytest.skip("needs to mount a tmpfs")
    try:
        yield lambda kilobytes: mount(f"remount,size={kilobytes}k").check_returncode()
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def memory_cap(megabytes):
    """Yields the words that run a command in a new control group, inside the one that we are in."""
    with control_group(megabytes) as words:
        yield words or pytest.skip("needs to make a version 1 memory control group")


def as_ordinary_user(app):
    if os.geteuid() != 0:
        return app
    if not shutil.which("setpriv"):
        pytest.skip("needs setpriv")
    app.home.mkdir()
    os.chown(app.home, NOBODY, NOBODY)
    # It keeps the one right to read files, since this Python may lie in root's home. That gives it no ptrace.
    keep_reading = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search", "--securebits=+no_setuid_fixup")
    return replace(app, launcher=("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *keep_reading))
