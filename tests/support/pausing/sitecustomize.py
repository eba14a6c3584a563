"""Suspends a worker, once, as it begins the step that SDKILN_TEST_PAUSE_AT names. Most steps end too soon to catch."""

import os
import signal
import sys
from pathlib import Path


def _pause_at_step(event, arguments):
    if event == "os.putenv" and arguments[0] == b"SDKILN_STEP_LOG":
        step, marker = Path(os.fsdecode(arguments[1])).name, Path(os.environ["SDKILN_TEST_PAUSED"])
        if step.startswith(os.environ["SDKILN_TEST_PAUSE_AT"]) and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGSTOP)


if sys.orig_argv[-1].endswith("worker.py"):
    sys.addaudithook(_pause_at_step)
