"""A bundle is untrusted input."""

import json
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sdkiln.cli.main import main
from sdkiln.jobs.supervision.limits import Limits
from sdkiln.support.bundles.comparing import compare
from sdkiln.support.bundles.making import make_bundle
from sdkiln.support.bundles.reading import LARGEST_MEMBER, MOST_MEMBERS, read_bundle, unpack_job
from sdkiln.support.bundles.report import report_html
from sdkiln.support.bundles.saving import save_bundle
from sdkiln.support.bundles.summary import ticket_text
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.units import duration_text
from tests.bundles.jobs import GPU_FULL, write_zip, written_job

pytestmark = pytest.mark.usefixtures("quick_machine")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@pytest.fixture
def files(quick_machine):
    return make_bundle(written_job()).files


def test_the_first_format_opens(tmp_path):
    verdict = {"code": "stuck", "category": "hang", "title": "It got stuck", "later": 1}
    index = {"format": "sdkiln-bundle", "version": 1, "state": "failed", "findings": [verdict], "later": 1}
    path = write_zip(tmp_path / "a.zip", {"zipped again/bundle.json": json.dumps(index)})
    assert read_bundle(path).index.findings[0].title == "It got stuck"


def test_odd_paths_huge_members_and_inner_zips_are_listed_and_never_unpacked(files, tmp_path):
    odd = ["../a.log", "/b.log", "job/../../c.log", "job\\..\\..\\d.log", "C:/e.log", "job/logs/con.log", "inner.zip"]
    hostile = {**files, **dict.fromkeys(odd, "x"), "job/logs/huge.log": "0" * (LARGEST_MEMBER + 1)}
    hostile["bundle.json"] = json.dumps(json.loads(files["bundle.json"]) | {"job": "../../f"})
    bundle = read_bundle(write_zip(tmp_path / "a.zip", hostile))
    assert bundle.index.findings == [GPU_FULL]
    assert (bundle.files.keys(), len(bundle.index.left_out)) == (files.keys(), len(odd) + 1)
    assert unpack_job(bundle, tmp_path / "x/y/z") == tmp_path / "x/y/z/job"
    assert {path.name for path in (tmp_path / "x").rglob("*.*")} == {"job.json", "journal.jsonl", "build.log"}


def test_a_member_without_a_name_is_left_out(files, tmp_path):
    path = write_zip(tmp_path / "a.zip", files | {"nameless": "x"})
    path.write_bytes(path.read_bytes().replace(b"nameless", bytes(8)))
    assert read_bundle(path).files.keys() == files.keys()


@pytest.mark.parametrize("seconds", [float("inf"), float("nan")])
def test_a_damaged_journals_time_can_be_shown(seconds):
    assert duration_text(seconds) == "an unknown time"


def test_a_journal_names_no_file_here_and_asks_for_no_endless_rows(files, tmp_path):
    def plan(*ids):
        return {"type": "plan", "steps": [{"id": each, "title": "", "seconds": 1, "kind": ""} for each in ids]}

    events = [plan("../../secret"), *(plan(*map(str, range(start, start + 200))) for start in range(0, 9000, 200))]
    events += [{"type": "ended", "state": "failed", "result": {"report": "//far/share/a.html", "export": "/etc"}}]
    journal = "".join(json.dumps(event) + "\n" for event in events) + "[" * 100_000
    view = read_bundle(write_zip(tmp_path / "a.zip", {**files, "job/journal.jsonl": journal})).view()
    assert (view.state, view.result.report, view.result.export) == ("failed", None, None)
    assert list(view.steps) == list(map(str, range(200)))


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"bundle.json": "[" * 100_000}, "bundle-unreadable"),
        ({"bundle.json": '{"format": "sdkiln-bundle", "version": 2}'}, "bundle-too-new"),
        ({f"{number}.log": "" for number in range(MOST_MEMBERS)}, "bundle-unreadable"),
    ],
)
def test_refusals(files, tmp_path, change, code):
    with pytest.raises(KilnError) as refusal:
        read_bundle(write_zip(tmp_path / "a.zip", files | change))
    assert refusal.value.finding.code == code


def test_methods_that_unpack_without_a_limit_are_not_unpacked(files, tmp_path):
    with pytest.raises(KilnError, match="cannot be opened"):
        read_bundle(write_zip(tmp_path / "a.zip", files, zipfile.ZIP_BZIP2))


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from places(item)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_changed_value_or_byte_opens_or_is_refused(files, tmp_path, data):
    name = data.draw(st.sampled_from([name for name in files if ".json" in name]))
    records = [json.loads(line) for line in (files[name].splitlines() if name.endswith("l") else [files[name]])]
    holder, key = data.draw(st.sampled_from(list(places(records))))
    holder[key] = data.draw(VALUES)
    path = write_zip(tmp_path / "a.zip", {**files, name: "\n".join(map(json.dumps, records))})
    if data.draw(st.booleans()):
        packed = bytearray(path.read_bytes())
        packed[data.draw(st.integers(-900, -1))] ^= data.draw(st.integers(1, 255))
        path.write_bytes(packed)
    try:
        bundle = read_bundle(path)
    except KilnError as error:
        outcome = error.finding.code
    else:
        assert "<h1>" in report_html(bundle)
        assert "```" in ticket_text(bundle)
        outcome = not any(row.differs for row in compare(bundle, bundle))
    assert outcome in (True, "bundle-unreadable", "bundle-too-new")


def test_two_bundles_compare_with_differing_versions_and_settings_marked(tmp_path, capsys):
    def saved(name, tensorrt, width, limits):
        work = {"recipe": {"sizes": [{"width": width, "height": 768}], "precision": "fp16"}}
        job = written_job(
            {**work, "environment": {"packages": {"tensorrt": tensorrt, "torch": "2.13.0"}}}, limits=limits
        )
        return save_bundle(make_bundle(job), tmp_path / name)

    first, second = saved("a.zip", "10.20.0.1", 512, Limits()), saved("b.zip", "10.21.0.2", 768, Limits(60))
    rows = compare(read_bundle(first), read_bundle(second))
    assert {row.name: (row.first, row.second) for row in rows if row.differs} == {
        "limits.stall_seconds": ("120.0", "60"),
        "sizes": ("512x768", "768x768"),
        "tensorrt": ("10.20.0.1", "10.21.0.2"),
    }
    assert {"torch", "precision", "driver"} <= {row.name for row in rows}
    assert main(["explain", str(first), "--against", str(second)]) == 0
    assert ["*", "tensorrt", "10.20.0.1", "10.21.0.2"] in [
        line.split() for line in capsys.readouterr().out.splitlines()
    ]
