"""Finds this machine's GPUs and packages, with no vendor library in this process."""

import os
import platform
import subprocess
from dataclasses import replace

from sdkiln.system.processes import apart, app_command
from sdkiln_backends.protocol.host import Gpu, Host, installed_packages
from sdkiln_backends.protocol.records import Json, RecordError, from_json, parse_json

_PROBE_SECONDS = 15  # a healthy driver that has to wake several cards can take many seconds


def detect_host() -> Host:
    command = app_command("sdkiln.hardware.nvml_probe")
    probe = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **apart()
    )
    packages = installed_packages()
    host = from_json(Host, {**_answer(probe), "system": platform.system(), "packages": packages})
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not host.gpus:
        return host
    reason = f"CUDA_VISIBLE_DEVICES is {chosen!r}, which hides every GPU."
    return replace(host, gpus=visible_gpus(host.gpus, chosen), no_gpu_reason=reason)


def visible_gpus(gpus: list[Gpu], chosen: str) -> list[Gpu]:
    """As CUDA reads CUDA_VISIBLE_DEVICES: numbers or the starts of UUIDs, up to the first that names no card."""
    visible = []
    for entry in map(str.strip, chosen.split(",")):
        if entry.startswith("MIG-"):  # a slice has the architecture of its card
            visible.append(replace(gpus[0], uuid=entry))
        elif named := [gpu for index, gpu in enumerate(gpus) if entry == str(index) or _names(entry, gpu)]:
            visible.append(named[0])
        else:
            break
    return visible


def _names(entry: str, gpu: Gpu) -> bool:
    return entry.startswith("GPU-") and gpu.uuid.startswith(entry)


def _answer(probe: subprocess.Popen[bytes]) -> Json:
    try:
        output, errors = probe.communicate(timeout=_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        probe.kill()  # not waited for: a process inside a hung driver may never end
        return {"no_gpu_reason": f"The NVIDIA driver gave no answer in {_PROBE_SECONDS} s."}
    try:
        return dict(parse_json(output))
    except RecordError:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        return {"no_gpu_reason": f"Asking the NVIDIA driver failed with status {probe.returncode}. {last_line}"}
