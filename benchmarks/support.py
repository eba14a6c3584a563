"""What `explain` costs on a long log, and `bundle` on a hung job: `python benchmarks/support.py [MEGABYTES]`."""

import contextlib
import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from sdkiln.support.diagnosis.rules import all_rules
from sdkiln.system.processes import app_command

CAUSE = "RuntimeError: CUDA error: out of memory"
HANGS = """
import random, time
for n in range(400_000):
    print(f"/home/someone/sd/unet.py:{n}: tactic {random.random()} from 10.1.{n % 250}.7")
print("quiet", flush=True)
time.sleep(600)
"""


def build_lines(megabytes: float) -> str:
    """A verbose TensorRT build, with a harmless warning in every tenth line."""
    chance, lines = random.Random(0), []
    for number in range(int(megabytes * 10_000)):
        level, words = ("V", "Tactic") if number % 10 else ("W", "Skipping tactic 3 due to insufficient memory")
        lines.append(f"[06/02/2025-10:14:03] [TRT] [{level}] {words}: {chance.getrandbits(64):#x} {chance.random()}")
    return "\n".join(lines) + "\n"


def forms() -> Iterator[tuple[str, bytes, bytes]]:
    """Yields each form of log: its name, a piece to repeat, and the error line that ends it."""
    text = build_lines(5)
    yield "plain", text.encode(), CAUSE.encode()
    coloured = "".join(f"> \x1b[33m{line}\x1b[0m\r\n" for line in text.splitlines())
    yield "quoted, coloured, CRLF", coloured.encode(), CAUSE.encode()
    yield "UTF-16", text.encode("utf-16-le"), CAUSE.encode("utf-16-le")
    yield "one line of progress bars", " 42%|████▏     | 21/50 [00:48<18:42]\r".encode() * 100_000, CAUSE.encode()
    examples = [rule.example for rule in all_rules()] * 200
    random.Random(0).shuffle(examples)
    yield "every rule's example, shuffled", "\n".join([*examples, ""]).encode(), b""
    yield "gzipped", text.encode(), CAUSE.encode()


def measure(*words: str) -> tuple[Any, str]:
    started, peak, cpu = time.perf_counter(), 0, 0.0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(app_command("sdkiln", *words, "--json"), stdout=output)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak, cpu = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
            time.sleep(0.02)
        output.seek(0)
        cost = f"{time.perf_counter() - started:.1f} s ({cpu:.1f} s of CPU), {peak / 1e6:.0f} MB of memory"
        return json.load(output), cost


def explain_long_logs(folder: Path, megabytes: int) -> None:
    (log := folder / "build.log").write_text(CAUSE)
    print(f"explain, one line: {measure('explain', str(log))[1]}")
    for name, piece, cause in forms():
        packed = gzip.compress(piece) if name == "gzipped" else piece
        with log.open("wb") as file:
            file.writelines([packed] * -(-megabytes * 10**6 // len(piece)))
            file.write(gzip.compress(cause) if name == "gzipped" else cause)
        answer, cost = measure("explain", str(log))
        print(f"explain, {megabytes} MB, {name}: {cost} ({answer['findings'][0]['code']})")


def bundle_a_hung_job(folder: Path) -> None:
    command = app_command("sdkiln", "watch", "--", sys.executable, "-c", HANGS)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as watched:
        next(line for line in watched.stdout or [] if line.startswith("quiet"))
        answer, cost = measure("bundle", "--out", str(folder / "bundle.zip"))
        measure("cancel", answer["job"])
        watched.communicate()
    print(f"bundle, a hung job with a long log: {cost}, {answer['bytes']:,} bytes, gaps: {answer['left_out']}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SDKILN_HOME"] = str(Path(scratch, "home"))
        explain_long_logs(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 500)
        bundle_a_hung_job(Path(scratch))
