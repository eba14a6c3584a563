"""Idle commands that print: work goes on, a plain heartbeat is stuck, and what could be either only gets a warning."""

import random
import string
import time
import uuid

import pytest

from sdkiln.jobs.supervision.output_progress import OutputProgress
from sdkiln.jobs.supervision.sample import Sample
from sdkiln.jobs.supervision.watchdog import Expectation, judge

STALL, SECONDS = 30, 200


def clock(second):
    return f"{12 + second // 3600}:{second // 60 % 60:02}:{second % 60:02}"


def letters(chance, alphabet=string.ascii_lowercase + string.digits):
    return "".join(chance.choices(alphabet, k=8))


# Each gives what is printed in second `t`.
WORK = {
    "numbered files": lambda t, _: f"Compiled kernel_{t}.cu\n",
    "numbered files with no underscore": lambda t, _: f"Compiled kernel{t}.cu\n",
    "chunks": lambda t, _: f"downloaded chunk {t}\n",
    "a countdown": lambda t, _: f"Rate limited, going on in {900 - t} s\n",
    "a bare countdown": lambda t, _: f"\r{900 - t}",
    "a countdown as a clock": lambda t, _: f"\rcooling down {(900 - t) // 60:02}:{(900 - t) % 60:02}",
    "a byte bar at 0%": lambda t, _: f"\rmodel:   0%|    | {t * 0.11:.2f}M/6.94G [{clock(t)[3:]}<17:31:10, 110kB/s]",
    "bytes that change their unit": lambda t, _: f"\r0% {f'{t * 10}kB' if t < 100 else f'{t / 100:.2f}MB'} of 7 GB",
    "bytes with commas": lambda t, _: f"\r  {1_000_000 + t * 900:,}   0%  0.90kB/s",
    "a place in a queue": lambda t, _: f"{clock(t)} waiting for a node, position {500 - t // 4}\n",
    "a second counter": lambda t, _: f"epoch 1/3 sample {t}\n",
    "a heartbeat that counts work": lambda t, _: f"heartbeat: {t}/900 layers tuned\n",
    "short bars, one after another": lambda t, _: f"\rpass {t % 8}/8",
    "a count behind backspaces": lambda t, _: f"{t:3}%\b\b\b\b",
    "other languages": lambda t, _: f"已编译 {t} 个内核\n",
}
HANGS = {
    "a random id": lambda _, chance: f"heartbeat id={chance.getrandbits(32):08x}\n",
    "a random id of any letters": lambda _, chance: f"[{letters(chance)}] still alive\n",
    "a uuid": lambda t, chance: f"{clock(t)} ping {uuid.UUID(int=chance.getrandbits(128))}\n",
    "a random number": lambda _, chance: f"keepalive nonce {chance.randrange(10**6)}\n",
    "a jittering gauge": lambda _, chance: f"waiting, cpu {chance.randrange(4)}%\n",
    "several gauges": lambda _, chance: f"{chance.random():.1f}% CPU, rss {800 + chance.randrange(5)} MB\n",
    "endless attempts": lambda t, _: f"lock is busy, attempt {t}/100000\n",
    "endless retries": lambda t, _: f"Connection refused (retry {t})\n",
    "a timer": lambda t, _: f"\rbuilding [{t // 60}m{t % 60}s]",
    "Unix time": lambda t, _: f"{int(time.time()) + t} compiling\n",
    "the kernel's clock": lambda t, _: f"[{t:5}.123456] compiling\n",
    "ISO time": lambda t, _: f"2026-03-04T{clock(t)}.123Z compiling\n",
    "a bar that stands": lambda t, _: f"\r 40%|## | 20/50 [{clock(t)[3:]}<00:30, 1.00it/s]",
    "a numbered beat": lambda t, _: f"tick {t}\n",
}
UNCLEAR = {
    "ids of unknown meaning": lambda _, chance: f"uploaded {chance.getrandbits(48):012x}\n",
    "ids of any letters": lambda _, chance: f"request {letters(chance)} pending\n",
    "a heartbeat with new words": lambda _, chance: f"heartbeat {letters(chance, string.ascii_lowercase)}\n",
    "a loss": lambda _, chance: f"loss {chance.random():.4f}\n",
    "a count while waiting": lambda t, _: f"waiting for shard {t}\n",
    "a few retries": lambda t, _: f"attempt {t // 10}/30\n",
    "a countdown that starts again": lambda t, _: f"retrying in {5 - t % 5} s\n",
    "numbers on one endless line": lambda t, _: f"{t} ",
    "growing memory": lambda t, _: f"mem {100 + t} MB\n",
}


def conditions(printed, copies=0):
    """The verdict in each second, for a command that does nothing but print. `copies` also go to files."""
    chance, progress, output, samples = random.Random(1), OutputProgress(), b"", [Sample()]
    for second in range(1, SECONDS):
        output += (piece := printed(second, chance).encode())
        progress_at = second if progress.latest(output[-4096:], len(piece)) else samples[-1].progress_at
        unclear_at = second if progress.was_unclear else samples[-1].unclear_at
        sizes = {"output": len(output), "written": int(copies * len(output))}
        samples.append(Sample(clock=second, progress_at=progress_at, unclear_at=unclear_at, **sizes))
    return [judge(samples[1:end], Expectation(STALL)).condition for end in range(2, SECONDS)]


@pytest.mark.parametrize("name", WORK)
def test_work_raises_no_alarm(name):
    assert set(conditions(WORK[name])) <= {"working", "silent"}


@pytest.mark.parametrize("name", HANGS)
def test_a_plain_heartbeat_is_stuck(name):
    assert "stuck" in conditions(HANGS[name])[: 2 * STALL]


@pytest.mark.parametrize("name", UNCLEAR)
def test_what_could_be_either_gets_a_warning_and_is_never_stuck(name):
    found = conditions(UNCLEAR[name])
    assert "stuck" not in found
    assert "maybe-stuck" in found[: 2 * STALL]


@pytest.mark.parametrize(("copies", "condition"), [(1, "stuck"), (2, "stuck"), (1.5, "maybe-stuck"), (40, "silent")])
def test_a_copy_of_the_heartbeat_in_a_log_file_is_no_work(copies, condition):
    assert conditions(lambda t, _: f"{clock(t)} {'still compiling ' * 10}\n", copies)[-1] == condition
