"""A stand-in for the neuronx-cc program.

SDKILN_TEST_NEURON_CC holds rules, each with `does` (fail, die, stall or lack) and any of `component`, `optlevel`
and `portrait`. The first that fits is followed. Each run is noted in the file that SDKILN_TEST_NEURON_RUNS names.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path


def log(level, text):
    with Path("log-neuron-cc.txt").open("a") as file:
        file.write(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {level} {os.getpid()} [root]: {text}\n")


def main(words):
    graph = json.loads((Path(words[1]) / "graph.hlo").read_text())
    shape = graph["shapes"][0]
    run = {"component": graph["component"], "optlevel": words[words.index("--optlevel") + 1]}
    run["portrait"] = len(shape) == 4 and shape[2] > shape[3]
    if runs := os.environ.get("SDKILN_TEST_NEURON_RUNS"):
        with Path(runs).open("a") as file:
            file.write(json.dumps({**run, "words": words}) + "\n")
    rules = json.loads(os.environ.get("SDKILN_TEST_NEURON_CC", "[]"))
    does = next((rule["does"] for rule in rules if all(rule.get(k, v) == v for k, v in run.items())), "pass")
    for job in ("HLOToTensorizer", "Frontend", "WalrusDriver"):
        log("INFO", f"Starting job job.{job}")
        print(".", end="", flush=True)
    time.sleep(0.7)
    while does == "stall":
        time.sleep(0.5)
        print(".", end="", flush=True)
    if does == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if does == "lack":
        loader = "error while loading shared libraries: libxml2.so.2: cannot open shared object file"
        log("ERROR", f"starfish/bin/walrus_driver: {loader}: No such file or directory")
        return 70
    if does == "fail":
        error = "[GCA035]  Instruction: I-4321 with opcode: TensorTensor couldn't be allocated in SB"
        log("ERROR", error)
        print(f"\n{error}")
        return 70
    Path(words[words.index("--output") + 1]).write_bytes(b"NEFF")
    print("\nCompiler status PASS")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
