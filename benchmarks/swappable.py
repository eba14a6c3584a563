"""What swappable exports take for sm_89, beside a baked one."""

import os
import shutil
import sys
from pathlib import Path

from benchmarks.checkpoints import write_checkpoint
from benchmarks.measuring import control_group, files_in, spend
from benchmarks.report import table
from benchmarks.routes import SIZES
from sdkiln_backends.protocol.units import GIB, MIB

_GROUP_MEGABYTES = 6 * 1024


def swappable_costs(family: str, work: Path, logs: Path) -> str:
    """Exports two checkpoints with the default shapes, and returns a table."""
    logs.mkdir(exist_ok=True)
    home, rows = work / "home", list[list[str]]()
    environment = {**os.environ, "SDKILN_HOME": str(home), "HF_HUB_OFFLINE": "1"}
    first, second = (work / f"{family}-{seed}.safetensors" for seed in (1, 2))
    for seed, path in enumerate((first, second), 1):
        write_checkpoint(family, path, seed)

    def export(name: str, model: Path, *options: str, launcher: tuple[str, ...] = ()) -> None:
        words = (sys.executable, "-m", "sdkiln", "export", model, "--target", "tensorrt-rtx:sm_89")
        before = sum(files_in(home).values())
        if hasattr(os, "sync"):
            os.sync()  # or it would wait for what the one before it wrote
        spent = spend((*launcher, *words, "--size", SIZES[family], *options), logs / f"{len(rows)}.log", environment)
        disk, title = sum(files_in(home).values()) - before, f"{name} ({spent.failure})" if spent.failure else name
        rows.append([title, f"{spent.seconds:.1f} s", f"{spent.memory / GIB:.2f} GiB", f"{disk / MIB:,.1f} MiB"])
        print(*rows[-1], sep=", ", file=sys.stderr)

    export("The first, with `--no-check`", first, "--swappable", "--no-check")
    export("A further checkpoint, with `--no-check`", second, "--swappable", "--no-check")
    shutil.rmtree(home)
    export("The same checkpoint baked, with `--no-check`", second, "--no-check")
    shutil.rmtree(home)
    with control_group(_GROUP_MEGABYTES) as capped:
        place = ", in a control group of 6 GiB" if capped else ""
        export(f"The first, with PyTorch's run for the check{place}", first, "--swappable", launcher=capped or ())
    return table([f"Swappable {family}, {SIZES[family]}", "Time", "Memory", "New disk"], rows) + "\n"
