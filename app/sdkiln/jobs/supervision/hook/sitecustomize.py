"""Put on the PYTHONPATH of a supervised command, so that each Python in it can be asked for its stacks.

It runs in other people's programs, on any Python 3: it must stay silent, and hand over to their own sitecustomize.
"""

import contextlib
import os
import sys

_PR_SET_PTRACER = 0x59616D61


def _allow_stacks() -> None:
    import faulthandler
    import signal

    if sys.platform == "linux":
        # SIGURG is ignored by default, so sending it can harm nothing.
        dump = os.open(os.environ["SDKILN_STACK_FILE"], os.O_WRONLY | os.O_APPEND)
        faulthandler.register(signal.SIGURG, dump)
        _allow_py_spy()
        os.register_at_fork(after_in_child=_allow_py_spy)


def _allow_py_spy() -> None:
    """Lets the supervisor's child py-spy read this process. Ubuntu allows only ancestors, unless another is named."""
    with contextlib.suppress(Exception):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(int(os.environ["SDKILN_SUPERVISOR"])), 0, 0, 0)


def _run_their_own() -> None:
    here = os.path.dirname(__file__)  # noqa: PTH120 - pathlib is slow to import
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


with contextlib.suppress(Exception):
    _allow_stacks()
_run_their_own()
