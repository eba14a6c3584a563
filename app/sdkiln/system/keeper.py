"""Stands between a supervisor and the command that it runs: `python -m sdkiln.system.keeper [--input] COMMAND...`.

The command's whole tree stays below this process, even the parts that detach themselves, and is killed
when stdin closes. The supervisor holds that pipe, so it also closes when the supervisor dies.
The keeper then ends as the command did, with the same status or signal. With --input, the command gets its stdin.
"""

import contextlib
import ctypes
import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import NoReturn

import psutil

from sdkiln.system.processes import kill_descendants

CANNOT_START = 127

if sys.platform == "win32":
    _JOB_OBJECT_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE = 9, 0x2000

    def _run(command: list[str], stdin: int) -> int:
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with LimitFlags at byte 16
        limits[4] = _KILL_ON_JOB_CLOSE
        kernel.SetInformationJobObject(job, _JOB_OBJECT_EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(-1))  # -1 is this process
        child = subprocess.Popen(command, stdin=stdin, stdout=sys.stdout, stderr=sys.stderr)
        _follow_stdin(child)
        return child.wait()

    def _end_like(status: int) -> NoReturn:
        os._exit(ctypes.c_int32(status).value)

else:
    import resource

    _PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36

    def _run(command: list[str], stdin: int) -> int:
        prctl = getattr(ctypes.CDLL(None), "prctl", lambda *_: -1)

        def prepare_child() -> None:
            prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
            with contextlib.suppress(OSError):  # if the kernel must kill, the build goes before the user's programs
                Path("/proc/self/oom_score_adj").write_text("500")

        prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
        child = subprocess.Popen(command, stdin=stdin, preexec_fn=prepare_child)  # noqa: PLW1509
        _follow_stdin(child)
        while True:  # adopted orphans are reaped too
            pid, status = os.wait()
            if pid == child.pid:
                return os.waitstatus_to_exitcode(status)

    def _end_like(status: int) -> NoReturn:
        if status < 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        os._exit(status)


def _follow_stdin(child: subprocess.Popen[bytes]) -> None:
    """Forwards stdin, and kills the tree when it closes. With two threads, a blocked write cannot hide that."""
    pieces: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read_then_kill() -> None:
        while piece := os.read(0, 1 << 16):
            pieces.put(piece)
        kill_descendants(psutil.Process())

    def write() -> None:
        with contextlib.suppress(OSError):
            while child.stdin:
                child.stdin.write(pieces.get())
                child.stdin.flush()

    for work in (read_then_kill, write):
        threading.Thread(target=work, daemon=True).start()


if __name__ == "__main__":
    takes_input = sys.argv[1] == "--input"
    words = sys.argv[2:] if takes_input else sys.argv[1:]
    try:
        exit_status = _run(words, subprocess.PIPE if takes_input else subprocess.DEVNULL)
    except OSError as error:
        print(f"Cannot start {words[0]}: {error}", file=sys.stderr, flush=True)
        exit_status = CANNOT_START
    kill_descendants(psutil.Process())
    _end_like(exit_status)
