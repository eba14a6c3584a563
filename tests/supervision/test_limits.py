"""Limits as people type them, and as control groups set them."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdkiln.jobs.supervision.limits import parse_bytes, parse_duration
from sdkiln.machine.memory import MemoryGauge, MemoryState
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.units import GIB, MIB


@pytest.mark.parametrize("text", ["1.5G", "1,5 GB", "1.5GiB", "1536m", " 1536\xa0MB ", "1610612736"])
def test_amounts(text):
    assert parse_bytes(text) == 1536 * MIB


@pytest.mark.parametrize("text", ["90", "90s", "1.5m", "1,5 min", "1m30s", "1 minute 30 seconds", "0.025h"])
def test_durations(text):
    assert parse_duration(text) == 90


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_bytes, text) for text in ("12", "-1G", "1,500M", "lots", "nan")]
    + [(parse_duration, text) for text in ("0", "-5", "1:30", "inf", "500ms", "99999h")],
)
def test_what_is_unclear_or_absurd_is_refused(parse, text):
    with pytest.raises(KilnError):
        parse(text)


@given(st.text("0123456789., gmsbhi-e", max_size=30), st.sampled_from([parse_bytes, parse_duration]))
def test_any_text_is_a_limit_or_a_finding(text, parse):
    with contextlib.suppress(KilnError):
        assert parse(text) >= 0


MEMINFO = "MemTotal: 67108864 kB\nMemAvailable: 50331648 kB\nSwapTotal: 8388608 kB\nSwapFree: 8388608 kB\n"
V2, V1 = "sys/fs/cgroup", "sys/fs/cgroup/memory"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        pytest.param({"proc/self/cgroup": "0::/a", f"{V2}/a/memory.max": "max"}, (64, 48, 8), id="no limit"),
        pytest.param(
            {
                "proc/self/cgroup": "0::/slice/app",
                f"{V2}/slice/app/memory.max": "max",
                f"{V2}/slice/memory.max": 12 * GIB,
                f"{V2}/slice/memory.current": 11 * GIB,
                f"{V2}/slice/memory.stat": f"anon 1\ninactive_file {2 * GIB}\nactive_file {GIB}",
                f"{V2}/slice/memory.swap.max": 0,
            },
            (12, 4, 0),
            id="a parent's limit, full of cached files",
        ),
        pytest.param(
            {
                "proc/self/cgroup": "4:memory:/docker/abc\n0::/",
                f"{V1}/memory.limit_in_bytes": 8 * GIB,
                f"{V1}/memory.usage_in_bytes": 5 * GIB,
                f"{V1}/memory.stat": f"inactive_file 1\ntotal_inactive_file {GIB}",
                f"{V1}/memory.memsw.limit_in_bytes": 10 * GIB,
                f"{V1}/memory.memsw.usage_in_bytes": 5 * GIB,
            },
            (8, 4, 2),
            id="version 1 in a container",
        ),
    ],
)
def test_control_groups(tmp_path, files, expected):
    for name, content in {"proc/meminfo": MEMINFO, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    total, available, swap_free = (amount * GIB for amount in expected)
    assert MemoryGauge(tmp_path).read() == MemoryState(total, available, 0, swap_free)
