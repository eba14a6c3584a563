"""A damaged file of SD Kiln's own is named, costs no more than what is damaged, and is never overwritten."""

import errno
import json
import os
import shutil
import subprocess

import pytest

from sdkiln.build.cache_limit import using_cache
from sdkiln.cli.main import main
from sdkiln.exports.known import drawing_lock
from sdkiln.jobs.job import create_job, queue_folder
from sdkiln.jobs.supervision.limits import Limits
from sdkiln.remote.machines import Machine, keep_machine
from sdkiln.support.diagnosis.exits import Ending, explain_failure
from sdkiln.support.diagnosis.explain import explain_text
from sdkiln.system.edited_files import take_problems
from sdkiln.system.locks import holding
from sdkiln.system.settings import change_settings, read_settings
from sdkiln_backends.protocol.findings import explain_exception
from tests.bundles.jobs import written_job
from tests.support.app import ROOT, Reply
from tests.support.confinement import on_linux

GOOD = '"model_folders": ["/models"], "notify": false'


@pytest.fixture
def home(user_home, bare_app, monkeypatch):
    monkeypatch.setenv("SDKILN_HOME", str(bare_app.home))
    bare_app.home.mkdir()
    take_problems()
    yield bare_app.home
    take_problems()


@pytest.fixture
def run(home, capsys):
    return lambda *words: Reply(main([*map(str, words), "--json"]), json.loads(capsys.readouterr().out), "")


@pytest.fixture
def export(tmp_path):
    return shutil.copytree(ROOT / "tests/formats/samples/0.1.0/export", tmp_path / "engines")


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ('"appearance": "Dark"', '"appearance" is "Dark", and must be one of "system", "light", "dark"'),
        ('"geometry": null', '"geometry" is null, and must be text'),
        ('"choices": {"use": "comfyui", "out": 5}', '"choices" holds {"out": 5}'),
    ],
)
def test_a_bad_value_is_named_and_it_and_the_rest_are_kept(home, run, bad, named):
    (path := home / "settings.json").write_text(typed := f'{{{GOOD}, "later": 1, {bad}}}')
    reply = run("cache", "--limit", "5G").ok()
    assert (reply.codes, reply.json["limit_bytes"]) == (["settings-unreadable"], 5 << 30)
    assert named in reply.finding["evidence"]
    assert (read_settings().model_folders, read_settings().notify) == (["/models"], False)
    assert json.loads(typed).items() <= json.loads(path.read_text()).items()


@pytest.mark.parametrize(
    "typed",
    [
        f"{{{GOOD},}}",
        f'{{{GOOD}, "choices": {{"out": "D:\\engines"}}}}',
        f'{{{GOOD} "appearance": "dark"}}',
        f'{{{GOOD}, "appeara',
        f"// mine\n{{{GOOD}}}",
        f'{{{GOOD}, "version": 2}}',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_is_not_json_gives_what_it_can_and_is_never_overwritten(home, run, typed, encoding):
    (path := home / "settings.json").write_text(typed, encoding)
    assert (read_settings().model_folders, read_settings().notify) == (["/models"], False)
    reply = run("cache", "--limit", "5G")
    assert (reply.status, reply.codes, path.read_text(encoding)) == (2, ["settings-unreadable"], typed)
    assert str(path) in reply.finding["fix"]


def test_a_list_loses_nothing_when_it_grows(home, run, tmp_path):
    (path := home / "settings.json").write_text('{"model_folders": ["/models", 5]}')
    run("models", "--add-folder", tmp_path).ok()
    assert json.loads(path.read_text())["model_folders"] == ["/models", str(tmp_path), 5]
    path.write_text('{"model_folders": "/models"}')
    assert run("models", "--add-folder", tmp_path).status == 2
    assert path.read_text() == '{"model_folders": "/models"}'


def test_a_limit_that_cannot_be_read_drops_nothing_from_the_cache_and_can_be_set_again(home, monkeypatch):
    (home / "settings.json").write_text('{"cache_limit_bytes": "90000000000"}')
    (entry := home / "cache" / "build-1").mkdir(parents=True)
    (entry / "entry.json").write_text("{}")
    monkeypatch.setattr("sdkiln.build.cache_limit.folder_bytes", lambda _: 50 << 30)
    with using_cache():
        pass
    assert entry.exists()
    assert "with no quotes" in take_problems()[0].evidence
    change_settings(cache_limit_bytes=1 << 30)
    assert (read_settings().cache_limit_bytes, take_problems()) == (1 << 30, [])


def test_one_bad_machine_hides_no_other_and_is_not_dropped(home, run):
    (path := home / "machines.json").write_text('{"machines": [{"address": "good"}, {"address": "odd", "home": 5}]}')
    keep_machine(Machine("new"))
    reply = run("machines").ok()
    assert [each["address"] for each in reply.json["machines"]] == ["good", "new"]
    assert '"odd"' in reply.finding["evidence"]
    path.write_text(typed := '{"machines": [{"address": "good"},]}')
    assert (run("machines", "forget", "good").codes, path.read_text()) == (["settings-unreadable"], typed)


@pytest.mark.parametrize("left", [None, "", '{"version": 1, "ki', '{"version": 1}'])
def test_a_job_whose_order_is_damaged_is_listed_explained_and_can_be_cancelled(run, left):
    job = written_job(finding=None)
    assert run("jobs").codes == []
    job.order_file.unlink() if left is None else job.order_file.write_text(left)
    listed = run("jobs").ok()
    assert ([each["id"] for each in listed.json["jobs"]], listed.codes) == ([job.id], ["job-damaged"])
    for words, status in ((["resume", job.id], 2), (["attach", job.id], 2), (["resume"], 0)):
        reply = run(*words)
        assert (reply.status, reply.codes) == (status, ["job-damaged"])
    assert run("cancel", job.id).ok().json["state"] == "cancelled"


@pytest.mark.parametrize("left", [b"", bytes(900), b'{"for'])
def test_an_export_whose_manifest_is_ruined_is_listed_as_damaged_and_can_be_deleted(run, export, left):
    (export / "manifest.json").write_bytes(left)
    added = run("library", "--add", export).ok()
    assert ([each["status"] for each in added.json["exports"]], added.codes) == (["failed"], ["export-damaged"])
    run("delete", export).ok()
    assert not export.exists()


def test_another_programs_manifest_is_neither_added_nor_deleted(run, tmp_path):
    (tmp_path / "manifest.json").write_text("")
    assert [run(*words, tmp_path).status for words in (["library", "--add"], ["delete"])] == [2, 2]


def test_adding_an_export_again_mends_its_note(home, run, export):
    run("library", "--add", export).ok()
    next(home.glob("library/*.json")).write_text("")
    assert len(run("library", "--add", export).json["exports"]) == 1


def test_an_export_that_is_in_use_is_not_deleted(run, export, tmp_path):
    other = shutil.copytree(export, tmp_path / "other")
    job = create_job("generate", "Draw with engines", Limits(), {"export": {"folder": export}})
    queue_folder().mkdir()
    job.ticket.touch()
    refused = run("delete", other, export)
    assert (refused.codes, other.exists()) == (["export-in-use"], True)
    assert f"sdkiln cancel {job.id}" in refused.finding["fix"]
    job.ticket.unlink()
    with holding(drawing_lock(export)):
        assert run("delete", export).codes == ["export-in-use"]
    run("delete", export).ok()


@pytest.mark.parametrize("words", [["jobs"], ["jobs", "--json"], ["--help"], ["explain", __file__], ["no-such"]])
def test_a_reader_that_leaves_early_is_no_error(bare_app, words):
    reading, writing = os.pipe()
    os.close(reading)
    process = bare_app.start_plain(*words, stdout=writing, stderr=subprocess.PIPE if words != ["no-such"] else writing)
    os.close(writing)
    assert (process.communicate()[1] or "", process.returncode) == ("", 2 if words == ["no-such"] else 0)


@on_linux
def test_a_limit_on_a_files_size_is_not_called_a_full_disk(tmp_path):
    error = OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    findings = [
        explain_exception(error),
        explain_text(f"OSError: {error}").findings[0],
        explain_failure(None, Ending(-25, "", 0, False), "Build", tmp_path / "build.log"),
    ]
    assert {(each.code, "ulimit -f" in each.fix) for each in findings} == {("file-size-limit", True)}
