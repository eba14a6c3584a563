"""A job's log and timeline, as the window reads them."""

import itertools
import tempfile
from pathlib import Path
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from sdkiln.jobs import log_text
from sdkiln.jobs.log_text import LogReader, LogSearch
from sdkiln.jobs.timeline import Timeline
from sdkiln.supervision.sample import Sample


def lines_of(text):
    return [text.line(number) for number in range(len(text))]


@given(st.lists(st.text("abAÉé ", max_size=7), min_size=1), st.integers(1, 40), st.text("abé", min_size=1, max_size=2))
def test_lines_and_searches_do_not_depend_on_how_the_bytes_arrive(lines, piece, wanted):
    data, search = "".join(f"{line}\r\n" for line in lines).encode(), LogSearch(wanted)
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(log_text, "_BLOCK_BYTES", 16):
        reader = LogReader(Path(folder))
        for start in range(0, len(data), piece):
            with Path(folder, "step.log").open("ab") as log:
                log.write(data[start : start + piece])
            found = search.within(text := reader.read({"step": "1"}))
    assert lines_of(text) == ["▸ 1", *lines]
    assert lines_of(found) == [line for line in lines if wanted in line.lower()]


def test_logs_come_in_the_steps_order_as_a_terminal_shows_them(tmp_path):
    (tmp_path / "a.log").write_bytes(b"10%\r\x1b[1m99%\x1b[0m\n\xff\n")
    (tmp_path / "a.3.log").write_bytes(b"unfinished")
    (tmp_path / "z.log").write_bytes(b"first\n")
    text = LogReader(tmp_path).read({"z": "One", "a": "Two"})
    assert lines_of(text) == ["▸ One", "first", "▸ Two", "99%", "\ufffd", "unfinished"]


def test_a_long_timeline_stays_small_even_and_keeps_its_peak():
    timeline = Timeline()
    for title in ("first", "second"):
        timeline.begin_step(title)
        for second in range(1, 5001):
            timeline.add(Sample(clock=second, cpu=1.5 * second, memory=999 if second == 1234 else 1))
        timeline.end_step(5000)
    assert timeline.marks == [(0, "first"), (5000, "second")]
    assert 200 < len(timeline.readings) <= 600
    assert sum(reading.memory == 999 for reading in timeline.readings) == 2
    assert {reading.cores for reading in timeline.readings} == {1.5}
    assert max(after.at - before.at for before, after in itertools.pairwise(timeline.readings)) < 100
