"""A job's log and timeline, as the window reads them."""

import itertools
import tempfile
import tracemalloc
from collections import Counter
from pathlib import Path
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from sdkiln.jobs import log_text
from sdkiln.jobs.job import create_job
from sdkiln.jobs.listing import list_jobs
from sdkiln.jobs.log_text import LogReader, LogSearch
from sdkiln.jobs.queue import begin_attempt, runner_lock, submit, waiting_jobs
from sdkiln.jobs.supervision.limits import Limits
from sdkiln.jobs.supervision.sample import Sample
from sdkiln.jobs.timeline import Timeline
from sdkiln.system.locks import holding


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


def test_a_log_is_not_held_in_memory_and_its_middle_may_be_dropped(tmp_path):
    for name, word in (("a.log", b"first"), ("a.2.log", b"middle"), ("a.3.log", b"last")):
        (tmp_path / name).write_bytes((word.ljust(99) + b"\n") * 30_000)
    reader = LogReader(tmp_path)
    tracemalloc.start()
    found = LogSearch("s").within(reader.read({}))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(found), peak < 2 << 20) == (60_000, True)
    (tmp_path / "a.2.log").unlink()
    shown = [line for line, _ in itertools.groupby(filter(None, map(str.strip, lines_of(reader.read({})))))]
    assert shown == ["▸ a", "first", "▸ Lines are left out here", "last"]


def test_a_long_queue_does_not_hide_the_job_that_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("SDKILN_HOME", str(tmp_path))
    with holding(runner_lock()):
        first, *others = sorted((create_job("check", "A job", Limits(), {}) for _ in range(5)), key=lambda job: job.id)
        for job in others:
            submit(job)
        with holding(first.lock):
            begin_attempt(first)
            assert Counter(job.state for job in list_jobs(2)) == {"running": 1, "queued": 4}
        assert [job for job, _ in waiting_jobs()] == others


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
