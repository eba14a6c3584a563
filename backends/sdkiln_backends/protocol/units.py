"""Formats sizes, percentages and durations for the user."""

import math
from decimal import Decimal

MIB = 1 << 20
GIB = 1 << 30


def bytes_text(count: float) -> str:
    for unit, size in (("GiB", GIB), ("MiB", MIB), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} bytes"


def percent_text(share: float) -> str:
    """Formats a share as a percentage with two significant digits, and never an exponent."""
    return f"{Decimal(f'{100 * share:.2g}'):f}%"


def duration_text(seconds: float) -> str:
    if not math.isfinite(seconds):  # as a damaged journal's times can add up to
        return "an unknown time"
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
