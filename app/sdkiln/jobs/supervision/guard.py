"""Raises the alarm when memory or disk is about to run out. Like the watchdog, these are pure functions of samples."""

from collections.abc import Sequence
from pathlib import Path

from sdkiln.jobs.supervision.sample import Sample, activity
from sdkiln.jobs.supervision.watchdog import is_paging, is_short_of_memory
from sdkiln_backends.protocol.findings import DISK_ADVICE, MEMORY_ADVICE, Finding
from sdkiln_backends.protocol.units import GIB, MIB, bytes_text, duration_text

THRASHING_SECONDS = 300
_THRASHING_CPU = 0.1
_DEVICE_NEARLY_FULL = 0.95
USUAL_INTERVAL, _NEAR_LIMIT_INTERVAL, _SHORTEST_INTERVAL = 1.0, 0.5, 0.05
_FASTEST_GROWTH = 3 * GIB  # bytes a second


def memory_alarm(samples: Sequence[Sample], step: str, limit: int | None) -> Finding | None:
    """Returns an error if the step must be stopped. Low memory alone only warns: swap gets many builds through."""
    now = samples[-1]
    needed, spare = bytes_text(now.memory), f"{bytes_text(now.memory_available)} of {bytes_text(now.memory_total)}"
    machine = f"{spare} of memory and {bytes_text(now.swap_free)} of swap were left."
    if limit and now.memory > limit:
        title = f'"{step}" needed more than its memory limit of {bytes_text(limit)}'
        fix = "Raise the memory limit (--memory-limit), or choose a smaller size or model."
        return Finding("memory-limit", "host-memory", title, f"It was stopped at {needed}.", fix)
    # Stopping a step that holds next to nothing would save nobody.
    if _memory_headroom(now) < 0 and now.memory > _memory_reserve(now):
        title = f'"{step}" needed more than {needed} of memory, and the machine had no more'
        return Finding("out-of-memory", "host-memory", title, f"It was stopped when {machine}", MEMORY_ADVICE)
    lately = activity(samples, THRASHING_SECONDS)
    if now.silent_seconds >= THRASHING_SECONDS and is_paging(now, lately) and lately.cpu < _THRASHING_CPU:
        title = f'"{step}" needed {needed} of memory, and the machine did little but page'
        evidence = (
            f"It got {lately.cpu:.0%} of a core and made no progress in {duration_text(lately.seconds)}. {machine}"
        )
        return Finding("thrashing", "host-memory", title, evidence, "Close other programs, or choose a smaller size.")
    if is_short_of_memory(now):
        title, evidence = f'Memory ran low during "{step}"', f"It was using {needed}, and {machine}"
        return Finding("memory-low", "host-memory", title, evidence, "Close other programs to speed it up.", "warning")
    return None


def device_alarm(samples: Sequence[Sample], step: str) -> Finding | None:
    """Warns of a device that the step has nearly filled. It stops nothing: a device that is full harms no one else."""
    now = samples[-1]
    if now.device_fullness is None or now.device_fullness < _DEVICE_NEARLY_FULL:
        return None
    title = f'Device memory ran low during "{step}"'
    evidence = f"A card or core was {now.device_fullness:.0%} full. Past that a step fails, or on Windows crawls."
    fix = "Close other programs that use the device, or choose a smaller size."
    return Finding("device-memory-low", "device-memory", title, evidence, fix, "warning")


def disk_alarm(samples: Sequence[Sample], step: str, volume: Path) -> Finding | None:
    """Returns an error if the step is writing as the last space shrinks. A disk that was always full raises none."""
    if len(samples) < 2:
        return None
    before, now = samples[-2:]
    writing = now.written + now.output > before.written + before.output or now.disk > before.disk
    if not (writing and _disk_headroom(now) < min(0, _disk_headroom(before))):
        return None
    evidence = f"Only {bytes_text(now.disk_free or 0)} was left on the volume of {volume}."
    return Finding("disk-full", "disk-space", f'"{step}" was stopped before it filled the disk', evidence, DISK_ADVICE)


def next_interval(samples: Sequence[Sample], limit: int | None) -> float:
    """The seconds until the next sample: fewer near a limit, and far fewer when heading for one."""
    now, before = samples[-1], samples[-2] if len(samples) > 1 else Sample()

    def headrooms(sample: Sample) -> tuple[float, ...]:
        return _memory_headroom(sample), _disk_headroom(sample), limit - sample.memory if limit else float("inf")

    interval = min(USUAL_INTERVAL, now.clock / 2)  # a young step has no rate to go by yet
    for left, left_before in zip(headrooms(now), headrooms(before), strict=True):
        interval = min(interval, max(_NEAR_LIMIT_INTERVAL, left / _FASTEST_GROWTH))
        if 0 < left < left_before < float("inf"):
            interval = min(interval, left / (left_before - left) * (now.clock - before.clock) / 4)
    return max(_SHORTEST_INTERVAL, interval)


def _memory_reserve(sample: Sample) -> float:
    return min(512 * MIB, max(64 * MIB, 0.03 * sample.memory_total))


def _memory_headroom(sample: Sample) -> float:
    return sample.memory_available + sample.swap_free - _memory_reserve(sample)


def _disk_headroom(sample: Sample) -> float:
    if sample.disk_free is None or sample.disk_total is None:
        return float("inf")
    return sample.disk_free - min(256 * MIB, 0.1 * sample.disk_total)
