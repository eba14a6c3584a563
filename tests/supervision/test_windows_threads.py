"""Which of Windows' threads wait for a core."""

import ctypes

from sdkiln.system.windows_threads import runnable_threads

U32, U64 = ctypes.c_uint32, ctypes.c_uint64
READY, RUNNING, WAITING = 1, 2, 5


class Thread(ctypes.Structure):
    """SYSTEM_THREAD_INFORMATION, as winternl.h has it."""

    _fields_ = (
        *(("times", U64 * 3), ("wait_time", U32), ("start", U64), ("client", U64 * 2), ("priorities", U32 * 2)),
        *(("switches", U32), ("state", U32), ("wait_reason", U32)),
    )


class Process(ctypes.Structure):
    """SYSTEM_PROCESS_INFORMATION."""

    _fields_ = (
        *(("to_next", U32), ("threads", U32), ("reserved", U64 * 6), ("name", U64 * 2), ("priority", U32)),
        *(("pid", U64), ("parent", U64), ("handles_and_session", U32 * 2), ("sizes", U64 * 13), ("io", U64 * 6)),
    )


def entry(pid, states, last=False):
    rest = b"".join(bytes(Thread(state=state, switches=1, wait_reason=2)) for state in states) + b"a name.."
    return bytes(Process(0 if last else ctypes.sizeof(Process) + len(rest), len(states), pid=pid)) + rest


def test_only_the_trees_own_threads_count():
    listing = entry(4, [RUNNING]) + entry(8, [WAITING, READY]) + entry(12, [WAITING], last=True) + bytes(999)
    assert [runnable_threads(listing, pids) for pids in ([12], [8, 12], [4, 8])] == [0, 1, 2]
    assert runnable_threads(b"", [4]) == 0
