"""Time and peak memory of one export from an empty cache, measured from outside the app.

    python benchmarks/export_cost.py MODEL --target tensorrt-rtx:sm_89 --size 512x768

The arguments are those of `sdkiln export`. Memory is the resident memory of the whole process tree, less
its file-backed pages, sampled 20 times a second. On Windows those pages cannot be told apart and are included.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import psutil

GIB = 1 << 30


def tree_memory(root: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                memory = process.memory_info()
                total += memory.rss - getattr(memory, "shared", 0)
    return total


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="sdkiln-benchmark-", dir=".") as home:
        environment = {**os.environ, "SDKILN_HOME": home, "HF_HUB_OFFLINE": "1"}
        started, peak = time.monotonic(), 0
        export = subprocess.Popen([sys.executable, "-m", "sdkiln", "export", *sys.argv[1:]], env=environment)
        root = psutil.Process(export.pid)
        while export.poll() is None:
            peak = max(peak, tree_memory(root))
            time.sleep(0.05)
        print(f"{time.monotonic() - started:.0f} s, peak memory {peak / GIB:.2f} GiB")
    return export.returncode


if __name__ == "__main__":
    sys.exit(main())
