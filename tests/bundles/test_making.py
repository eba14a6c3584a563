"""What goes into a bundle, and what happens when a part cannot."""

import json
import random
import subprocess
import sys
import threading

import pytest

from sdkiln.jobs.journal import Journal
from sdkiln.jobs.view import Result
from sdkiln.support.bundles import collectors
from sdkiln.support.bundles.crashes import crash_to_offer, watch_window
from sdkiln.support.bundles.excerpts import thinned_events
from sdkiln.support.bundles.making import make_bundle
from sdkiln.support.bundles.saving import save_bundle, zipped
from sdkiln_backends.protocol.findings import Finding, KilnError
from tests.bundles.jobs import GPU_FULL, written_job

pytestmark = pytest.mark.usefixtures("quick_machine")


def test_long_logs_keep_their_head_and_tail_and_the_zip_stays_small():
    job, chance = written_job(log="the first line\n"), random.Random(1)
    noise = "".join(f"{chance.random()} {chance.random()}\n" for _ in range(30_000))
    for name in ("build.2.log", *(f"step{number}.log" for number in range(12))):
        (job.logs / name).write_text(noise)
    (job.logs / "build.9.log").write_text("the last line\n")
    (job.logs / "weights.bin").write_bytes(bytes(100))
    bundle = make_bundle(job)
    log = bundle.files["job/logs/build.log"]
    assert log.startswith("the first line\n")
    assert log.endswith("the last line\n")
    assert "of this log are left out here]" in log
    assert not any("weights" in name for name in bundle.files)
    assert len(zipped(bundle)) < 2_000_000


def test_a_long_journal_is_thinned_but_keeps_its_peak_and_its_end(tmp_path):
    samples = [
        {"type": "sample", "sample": {"memory": 99 if number == 4321 else 1, "clock": number}} for number in range(9000)
    ]
    (tmp_path / "journal").write_text("".join(json.dumps(event) + "\n" for event in samples))
    kept = thinned_events(tmp_path / "journal")
    assert len(kept) < 3000
    assert samples[4321] in kept
    assert kept[-100:] == samples[-100:]


def test_a_collector_that_hangs_or_fails_is_listed_and_the_rest_go_on(monkeypatch):
    never = threading.Event()
    monkeypatch.setattr(collectors, "hardware", never.wait)
    monkeypatch.setattr(collectors, "packages", lambda: 1 / 0)
    bundle = make_bundle(written_job(), seconds=2)
    never.set()
    assert {gap.part: gap.reason for gap in bundle.index.left_out} == {
        "hardware": "It gave no answer in 2 s.",
        "package versions": "ZeroDivisionError: division by zero",
    }
    assert bundle.index.findings[0].code == "gpu-memory-full"
    assert "hardware: It gave no answer" in bundle.files["summary.md"]


@pytest.mark.parametrize(
    ("last", "code"),
    [
        ({"log": ""}, "job-interrupted"),
        ({"log": "", "memory_available": 1 << 20}, "out-of-memory"),
        ({"log": "", "disk_free": 0}, "disk-full"),
        ({"log": "CUDA error: out of memory"}, "gpu-memory-full"),
    ],
)
def test_a_journal_that_just_stops_is_judged_by_its_last_sample_and_log(last, code):
    index = make_bundle(written_job(finding=None, **last)).index
    assert (index.state, index.findings[0].code) == ("interrupted", code)


def test_the_report_stands_alone_and_markup_stays_text():
    markup = "<script>alert(1)</script><img src=x> ``` ![a](b)"
    bundle = make_bundle(written_job(title=markup, finding=Finding("x", "unknown", markup, markup, markup), log=markup))
    report = bundle.files["report.html"]
    assert report.index("&lt;script&gt;") < report.index("Timeline") < report.index("<polyline")
    assert "Build the UNet" in report
    assert "reached 768.0 MiB" in report
    assert not any(tag in report for tag in ("<script", "<img", "<link", "href="))
    outside_code = bundle.files["summary.md"].split("````")[::2]
    assert not any("script" in part for part in outside_code)


def test_it_is_never_saved_in_place_of_another_kind_of_file(tmp_path):
    (model := tmp_path / "model.safetensors").write_text("weights")
    with pytest.raises(KilnError, match="not the name of a zip"):
        save_bundle(make_bundle(None), model)
    assert model.read_text() == "weights"


def test_a_crashed_window_is_offered_a_bundle_once_and_its_stack_is_in_it():
    script = "import os\nfrom sdkiln.support.bundles.crashes import watch_window\nwith watch_window():\n    os.abort()"
    earlier = written_job(finding=None, log="")
    Journal(earlier.journal).write("ended", state="finished", result=Result())
    subprocess.run([sys.executable, "-c", script], check=False, capture_output=True)
    assert crash_to_offer().job is None
    assert crash_to_offer() is None
    bundle = make_bundle(earlier)
    assert [finding.code for finding in bundle.index.findings] == ["window-crashed", "job-finished"]
    assert "line 4 in <module>" in bundle.files["app/crash.log"]
    assert make_bundle(written_job()).index.findings == [GPU_FULL]


def test_a_window_that_is_open_or_closed_in_order_is_no_crash(monkeypatch):
    monkeypatch.setattr("faulthandler.disable", lambda: None)  # pytest has its own use for it
    monkeypatch.setattr("faulthandler.enable", lambda file: None)
    with watch_window():
        assert crash_to_offer() is None
    assert crash_to_offer() is None


def test_an_interrupted_job_is_offered_once_and_an_ordinary_failure_is_not():
    written_job()
    assert crash_to_offer() is None
    job = written_job(finding=None)
    assert crash_to_offer().job == job
    assert crash_to_offer() is None
