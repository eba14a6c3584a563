"""Compares a forecast with what the machine has. Only a shortage that is beyond doubt is an error."""

from collections import Counter
from dataclasses import replace

from sdkiln.build.cache import cache_folder
from sdkiln.build.forecast import Forecast
from sdkiln.build.tasks import Tasks
from sdkiln.jobs.history import CostedStep
from sdkiln_backends.protocol.findings import DISK_ADVICE, Finding, Severity
from sdkiln_backends.protocol.host import Host
from sdkiln_backends.protocol.units import GIB, bytes_text

_CROWDED_SHARE = 0.5
# The longest paths inside the cache (a key, its files folder and a file's name) and inside an export.
_LONGEST_IN_CACHE, _LONGEST_IN_EXPORT = 75, 55


def _lower_bound(step: CostedStep, amount: int) -> float:
    """The least that the step could need: our measured estimates are good to a tenth, and public reports to a half."""
    return amount * (0.5 if step.rough else 0.9)


def _amount_text(step: CostedStep, amount: int) -> str:
    return f"{'roughly' if step.rough else 'about'} {bytes_text(amount)}"


def memory_shortage(tasks: Tasks, expected: Forecast, limit: int | None = None) -> Finding | None:
    computer, step = tasks.plan.host.computer, max(expected.steps, key=lambda step: step.memory_bytes)
    needed = step.memory_bytes
    title = f'"{step.title}" needs {_amount_text(step, needed)} of memory'
    if limit and needed > limit:
        evidence, fix = f"It will be stopped at {bytes_text(limit)}.", "Raise --memory-limit, or leave it out."
        return Finding("memory-limit-low", "host-memory", f"{title}, more than its limit", evidence, fix, "warning")
    if not computer.memory_total or needed <= computer.memory_available:
        return None
    has = "The container's limit is" if computer.memory_limited else f"This {computer.instance_type or 'machine'} has"
    evidence = f"{has} {bytes_text(computer.memory_total)}, with {bytes_text(computer.memory_available)} free now"
    evidence += f" and {bytes_text(computer.swap_free)} of swap." if computer.swap_free else " and no swap."
    lack = max(GIB, needed * 1.2 - computer.memory_available - computer.swap_free)
    more = "Raise the container's limit by" if computer.memory_limited else "Add swap (on Windows, page file) of"
    more = "In .wslconfig, raise WSL2's memory or swap by" if computer.wsl2 else more
    elsewhere = "or build on a larger machine with --on HOST"
    if tasks.backend.architectures():  # left to itself, that machine would build for its own hardware
        elsewhere += f", for the target {tasks.plan.target}"
    fix = f"{more} {bytes_text(lack)}, {elsewhere}."
    advice = (remark for remark in tasks.backend.remarks(tasks.builder_host) if remark.category == "host-memory")
    if _lower_bound(step, needed) > computer.memory_total + computer.swap_free:
        if own := next(advice, None):
            return replace(own, evidence=f"{title}. {evidence}", severity="error")
        return Finding("memory-short", "host-memory", f"{title}, more than this machine has", evidence, fix)
    if needed < computer.memory_total:
        fix = f"Close other programs, to free {bytes_text(needed - computer.memory_available)}."
    elif needed < computer.memory_available + computer.swap_free:
        fix = f"It should get through on swap, slowly. Close other programs, {elsewhere}."
    return Finding("memory-tight", "host-memory", f"{title}, more than is free", evidence, fix, "warning")


def device_shortage(tasks: Tasks, expected: Forecast) -> Finding | None:
    host, step = tasks.plan.host, max(expected.steps, key=lambda step: step.device_memory_bytes)
    (total, free), needed = tasks.backend.device_memory(host), step.device_memory_bytes
    if not (needed and total):
        return None
    name = device.name if (device := host.gpu or host.chip) else tasks.backend.title
    need = f'"{step.title}" needs {_amount_text(step, needed)} of its memory'
    if needed > total:
        # Working memory is a rough figure, but the weights have to fit.
        weights = max(tasks.load(planned).weight_bytes for planned in expected.components)
        severity: Severity = "error" if weights > total else "warning"
        title, evidence = f"{name} has too little memory", f"{need}, and it has {bytes_text(total)}."
        fix = "Use fp16, a smaller model such as SD 1.5, or a larger card with --device or --on HOST."
        return Finding("device-memory-short", "device-memory", title, evidence, fix, severity)
    if free is None or (needed <= free and free > total * _CROWDED_SHARE):
        return None
    evidence = f"{bytes_text(free)} of {bytes_text(total)} is free{_users(host)}. {need}."
    fix = "Close that program, or choose another card with --device."
    return Finding("device-busy", "device-busy", f"Another program is filling {name}", evidence, fix, "warning")


def _users(host: Host) -> str:
    users = sorted(host.gpu.users if host.gpu else [], key=lambda user: -(user.memory or 0))[:3]
    names = [(u.name or f"process {u.pid}") + (f" ({bytes_text(u.memory)})" if u.memory else "") for u in users]
    return f"; it is used by {', '.join(names)}" if names else ""


def disk_shortages(expected: Forecast) -> list[Finding]:
    needs: Counter[int | None] = Counter()
    for volume, size in expected.disk_needs:
        needs[volume.id] += size
    severity: Severity
    findings, surely = [], 0.5 if "disk_bytes" in expected.estimate.rough else 0.9
    for volume in {volume.id: volume for volume, _ in reversed(expected.disk_needs)}.values():
        needed, free = needs[volume.id], volume.free_bytes
        if free is None:
            title, fix = f"The drive of {volume.folder} does not answer", "Check that it is connected."
            findings.append(Finding("volume-silent", "disk-space", title, fix=fix, severity="warning"))
        elif needed * 1.1 > free:
            certain = needed * surely > free
            title = f"There is {'not enough' if certain else 'hardly enough'} disk space for the {volume.purpose}"
            has = f"the volume of {volume.folder} has {bytes_text(free)}"
            evidence = f"About {bytes_text(needed)} is needed, and {has}."
            code, severity = ("disk-short", "error") if certain else ("disk-tight", "warning")
            findings.append(Finding(code, "disk-space", title, evidence, DISK_ADVICE, severity))
    return findings


def path_excesses(tasks: Tasks) -> list[Finding]:
    limit, export = tasks.plan.host.computer.longest_path, tasks.plan.destination.folder
    # An export is put together under a name of 29 characters.
    in_export = len(str(export.parent)) + 1 + max(29, len(export.name)) + _LONGEST_IN_EXPORT
    lengths = {
        "--out": (export, in_export),
        "SDKILN_HOME": (cache_folder(), len(str(cache_folder())) + _LONGEST_IN_CACHE),
    }
    return [
        Finding(
            "path-too-long",
            "configuration",
            "A path would be too long for Windows",
            f"Files in {folder} would reach {length} characters, and Windows allows {limit}.",
            f"Give {setting} a shorter folder, such as C:\\kiln, or turn on Windows' LongPathsEnabled.",
        )
        for setting, (folder, length) in lengths.items()
        if limit and length > limit
    ]
