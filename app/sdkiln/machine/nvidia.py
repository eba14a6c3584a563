"""Lists the NVIDIA GPUs that this process can use, and explains any card on the bus that it cannot."""

import contextlib
import os
import subprocess
from dataclasses import dataclass, field, replace

import psutil

from sdkiln.machine.cards import card_name
from sdkiln.machine.pci import PciDevice
from sdkiln.system.processes import apart, app_command
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.host import Gpu, GpuUser, Host, capability
from sdkiln_backends.protocol.records import RecordError, from_json, parse_json

_NO_PERMISSION, _NOT_LOADED, _NO_LIBRARY, _MISMATCH = 4, 9, 12, 18
_NO_ANSWER, _CRASHED = -1, -2
_RESTART = "Restart the machine. If that does not help, install the NVIDIA driver again."


@dataclass(frozen=True)
class _Card:
    gpus: list[Gpu] = field(default_factory=list)
    without_slices: bool = False
    error: int | None = None
    message: str = ""


@dataclass(frozen=True)
class _Report:
    cards: list[_Card] = field(default_factory=list)
    driver: str | None = None
    cuda: str | None = None
    error: int | None = None
    message: str = ""

    @property
    def answered(self) -> bool:
        """Whether the driver answered for at least one card."""
        return any(card.error != _NO_PERMISSION for card in self.cards)


class NvidiaProbe:
    """Queries NVML in a child process. That starts at once, so that other probes can run meanwhile."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            app_command("sdkiln.machine.nvml_probe"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **apart(),
        )

    def added_to(self, host: Host, on_bus: list[PciDevice], seconds: float) -> Host:
        report = self._report(seconds)
        gpus = [_with_user_names(gpu, host) for card in report.cards for gpu in card.gpus]
        problems = [*filter(None, map(_card_problem, report.cards)), *filter(None, [_problem(report, on_bus, host)])]
        reason = "No NVIDIA driver is installed." if report.error == _NO_LIBRARY else host.no_gpu_reason
        if problems:
            reason = f"{problems[0].title}."
        if gpus and (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            gpus, reason = visible_gpus(gpus, chosen), f"CUDA_VISIBLE_DEVICES is {chosen!r}, which hides every GPU."
        else:  # the most able comes first, which makes it the default
            gpus.sort(key=lambda gpu: (capability(gpu.architecture) < 75, -(gpu.memory_total or 0)))
        return replace(
            host,
            gpus=gpus,
            driver=report.driver,
            cuda=report.cuda,
            no_gpu_reason=reason,
            unreachable=[] if report.answered else list(map(card_name, on_bus)),
            problems=host.problems + problems,
        )

    def _report(self, seconds: float) -> _Report:
        try:
            output, errors = self._process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            self._process.kill()  # not waited for: a process inside a hung driver may never end
            return _Report(error=_NO_ANSWER, message=f"It was given {seconds:g} s.")
        try:
            return from_json(_Report, parse_json(output))
        except RecordError:
            last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
            message = f"Asking it ended with status {self._process.returncode}. {last_line}"
            return _Report(error=_CRASHED, message=message)


def visible_gpus(gpus: list[Gpu], chosen: str) -> list[Gpu]:
    """Applies CUDA_VISIBLE_DEVICES as CUDA does: numbers or UUID prefixes, up to the first that names no card."""
    visible: list[Gpu] = []
    for entry in map(str.strip, chosen.split(",")):
        if not (named := gpus_named(gpus, entry)):
            break
        visible.append(named[0])
    return list({gpu.uuid: gpu for gpu in visible}.values())


def gpus_named(gpus: list[Gpu], text: str) -> list[Gpu]:
    """Finds GPUs by number or by UUID prefix. A card's number also matches its MIG slices."""
    is_uuid = text.upper().startswith(("GPU-", "MIG-"))
    return [
        gpu
        for gpu in gpus
        if text in (gpu.number, gpu.number.partition(":")[0]) or (is_uuid and gpu.uuid.lower().startswith(text.lower()))
    ]


def _with_user_names(gpu: Gpu, host: Host) -> Gpu:
    def named(user: GpuUser) -> GpuUser:
        with contextlib.suppress(psutil.Error):
            return replace(user, name=psutil.Process(user.pid).name())
        return user

    # A container is given the host's process ids, which mean something else inside it.
    return gpu if host.computer.container else replace(gpu, users=list(map(named, gpu.users)))


def _card_problem(card: _Card) -> Finding | None:
    if card.without_slices:
        fix = "Make a slice with `sudo nvidia-smi mig -cgi PROFILE -C`, or turn MIG off with `sudo nvidia-smi -mig 0`."
        return _warning("mig", "A GPU is in MIG mode, and has no slice that can be used", "", fix)
    if card.error in (None, _NO_PERMISSION):  # counted, but given to someone else
        return None
    return _warning("lost-gpu", "The NVIDIA driver cannot reach one of its GPUs", f"{card.message}.", _RESTART)


def _problem(report: _Report, on_bus: list[PciDevice], host: Host) -> Finding | None:
    """Explains why the driver is unusable. Returns None if it works, or if there is neither card nor driver."""
    cards = " and ".join(dict.fromkeys(map(card_name, on_bus))) or "An NVIDIA GPU"
    if report.error == _MISMATCH:
        title = f"{cards} is there, but its driver and the driver's library differ"
        return _warning("mismatch", title, "This happens when the driver is updated, until the next restart.", _RESTART)
    if report.error == _NO_ANSWER:
        fix = f"Try again: idle cards can be slow to wake. If nvidia-smi hangs too, the driver is stuck. {_RESTART}"
        return _warning("silent", "The NVIDIA driver does not answer", report.message, fix)
    if report.error not in (None, _NOT_LOADED, _NO_LIBRARY):
        return _warning("failed", "The NVIDIA driver reports an error", report.message, _RESTART)
    if report.answered or not on_bus:
        return None
    seen = f"The PCI bus has it at {on_bus[0].address}"
    seen += f", held by the {on_bus[0].driver} driver." if on_bus[0].driver else "."
    if host.computer.container:
        fix = "Start the container with the GPU, as in `docker run --gpus all`. Its host needs the NVIDIA driver."
        return _warning("outside", f"{cards} is there, but this container has not been given it", seen, fix)
    if report.error == _NO_LIBRARY:
        fix = "Install NVIDIA's driver, 580 or later, and restart the machine."
        return _warning("missing", f"{cards} is there, but its driver is not installed", seen, fix)
    fix = f"{_RESTART} Secure Boot, a new kernel or the nouveau driver can each keep it from loading."
    return _warning("not-loaded", f"{cards} is there, but its driver is not loaded", seen, fix)


def _warning(kind: str, title: str, evidence: str, fix: str) -> Finding:
    return Finding(f"nvidia-driver-{kind}", "driver", title, evidence, fix, "warning")
