"""Programs that hang, or only seem to: `python drills.py NAME [SECONDS]`. The line that blocks says so."""

import ctypes
import mmap
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

FOREVER = 600


def command(name, *arguments):
    return [sys.executable, __file__, name, *map(str, arguments)]


def sleep():
    time.sleep(FOREVER)  # blocks: sleep


def deadlock():
    first, second, both_held = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def take(one, other):
        with one:
            both_held.wait()
            other.acquire()  # blocks: deadlock

    threading.Thread(target=take, args=(second, first)).start()
    take(first, second)


def blocked_grandchild():
    subprocess.run(command("run", "detached_reader"), check=False)


def detached_reader():
    if hasattr(os, "setsid"):
        os.setsid()
    os.read(os.pipe()[0], 1)  # blocks: blocked_grandchild


def stopped():
    os.kill(os.getpid(), signal.SIGSTOP)  # blocks: stopped


def dots():
    while True:
        time.sleep(0.3 if os.write(1, b".") else 0)  # blocks: dots


def heartbeat():
    def beat():
        while True:
            print(f"{time.strftime('%X')} still compiling ({time.monotonic():.1f} s)")
            time.sleep(0.3)

    threading.Thread(target=beat, daemon=True).start()
    time.sleep(FOREVER)  # blocks: heartbeat


def logged_heartbeat():
    with Path("beat.log").open("a", buffering=1) as log:
        while True:
            for file in (sys.stdout, log):
                print(f"{time.strftime('%X')} heartbeat from the build, id={os.urandom(8).hex()}", file=file)
            time.sleep(0.3)  # blocks: logged_heartbeat


def printing_ids(seconds):
    for _ in range(int(float(seconds) * 3)):
        print(f"uploaded {os.urandom(8).hex()}")
        time.sleep(1 / 3)  # blocks: printing_ids


def slow_download(seconds):
    """From itself, and none of it is kept, so only the network shows it."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        sender = server.accept()[0]
        for _ in range(int(float(seconds) * 4)):
            sender.sendall(bytes(2000))
            client.recv(2000)
            time.sleep(0.25)


def slow_load(seconds):
    held = []
    for _ in range(int(float(seconds) * 4)):
        held.append(b"x" * 200_000)
        time.sleep(0.25)


def untraceable(name):
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE: no ordinary user may ptrace it
    globals()[name]()


def run(name, *arguments):
    subprocess.run(command(name, *arguments), check=False)


def busy(seconds):
    end = time.monotonic() + float(seconds)
    while time.monotonic() < end:
        pass


def busy_grandchild(seconds):
    run("run", "busy", seconds)


def short_children(seconds):
    end = time.monotonic() + float(seconds)
    while time.monotonic() < end:
        subprocess.run([sys.executable, "-S", "-c", "sum(range(10**6))"], check=False)
        time.sleep(0.1)


def slow_writer(seconds):
    with Path("slow.bin").open("wb", buffering=0) as file:
        for _ in range(int(float(seconds) * 2)):
            file.write(bytes(4096))
            time.sleep(0.5)


def starved(seconds):
    """Whoever runs it keeps core 0 busy."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.nice(19)
    busy(seconds)


def counting(seconds):
    for step in range(int(float(seconds) * 2)):
        print(f"\rtuning {step}/1000", end="", flush=True)
        time.sleep(0.5)


def on_gpu(seconds):
    """Idle on the CPU, with a library of CUDA's name in its memory."""
    Path("libcuda.so.1").write_bytes(bytes(4096))
    with Path("libcuda.so.1").open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ):
        Path("pid").write_text(str(os.getpid()))
        time.sleep(float(seconds))


def allocate(megabytes_a_second=500, most=4000):
    held, started = [], time.monotonic()
    while len(held) * 10 < int(most):
        held.append(b"x" * (10 << 20))
        time.sleep(max(0, started + len(held) * 10 / int(megabytes_a_second) - time.monotonic()))


def sharing_forks():
    held = b"x" * (200 << 20)
    for _ in range(3):
        if os.fork() == 0:
            break
    busy(2 + 0 * len(held))


def fill_disk():
    with Path("big.bin").open("wb", buffering=0) as file:
        while file.write(bytes(1 << 20)):
            time.sleep(0.02 if file.tell() < 170 << 20 else 0.15)  # or a busy machine could miss the last megabytes


def unruly_family():
    """Children that leave the session, ignore SIGTERM and lose their parent."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.run(command("orphan_maker"), check=False)
    subprocess.Popen(command("busy", FOREVER), start_new_session=True)
    print("all started", flush=True)
    busy(FOREVER)


def orphan_maker():
    subprocess.Popen(command("sleep"), start_new_session=True)


def flood(megabytes, seconds=0):
    """Lines of 100 bytes that are not UTF-8, numbered so that a gap shows."""
    count, started = int(megabytes) * 10_000, time.monotonic()
    for number in range(count):
        os.write(1, b"%010d %b\n" % (number, b"\xff\xfe" * 44))
        if number % 100 == 0:
            time.sleep(max(0, started + float(seconds) * number / count - time.monotonic()))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
