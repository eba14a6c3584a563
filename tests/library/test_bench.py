"""`sdkiln bench`, and the figures that it leaves in the manifest."""

import json
import shutil

import pytest

from sdkiln.exports.benchmarks import as_built, keep_benchmark
from sdkiln.exports.original import require_pytorch_beside
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.host import Host, Target
from tests.support.app import manifest_of


@pytest.fixture
def export(demo, tmp_path):
    return shutil.copytree(demo.export, tmp_path / "export")


def test_only_the_figures_are_added_and_they_need_no_model(app, export):
    path, before = export / "manifest.json", manifest_of(export) | {"from a later release": [1]}
    before["recipe"]["model"] = str(export / "gone.safetensors")
    path.write_text(json.dumps(before))
    written = path.stat().st_mtime_ns
    reply = app("bench", export, "--steps", 3).ok()
    measured, ours = reply.json["benchmark"], reply.json["benchmark"]["engines"]
    assert (reply.codes, measured["pytorch"]) == (["pytorch-not-timed"], None)
    assert (ours["device"], ours["device_memory_bytes"], ours["memory_bytes"] > 50 << 20) == ("CPU", None, True)
    assert ours["seconds_per_picture"] > 2 / ours["steps_per_second"] > 0
    assert manifest_of(export) == before | {"benchmarks": [measured]}
    assert (as_built(export), path.stat().st_mtime_ns) == (before, written)
    shown = app("show", export).ok().json
    assert (shown["benchmarks"], shown["steps_per_second"]) == ([measured], ours["steps_per_second"])


@pytest.mark.slow
def test_a_read_only_export_still_gets_its_figures_beside_pytorchs(app, export):
    (export / "manifest.json").chmod(0o444)
    reply = app("bench", export, "--steps", 3).ok()
    measured = reply.json["benchmark"]
    assert (reply.codes, manifest_of(export)["benchmarks"]) == (["benchmark-not-saved"], [])
    ours, theirs = (measured[side]["steps_per_second"] for side in ("engines", "pytorch"))
    assert measured["speed_up"] in (None, ours / theirs)


def test_the_latest_twenty_are_kept_and_a_read_only_manifest_is_left_alone(export):
    for number in range(22):
        assert keep_benchmark(export, {"number": number}) is None
    (export / "manifest.json").chmod(0o444)
    assert keep_benchmark(export, {"number": 22}).code == "benchmark-not-saved"
    assert [each["number"] for each in manifest_of(export)["benchmarks"]] == list(range(2, 22))


def test_pytorch_is_timed_only_on_the_engines_own_device(bare_app, monkeypatch):
    monkeypatch.setenv("SDKILN_HOME", str(bare_app.home))
    target = Target("tensorrt-rtx", "1.7")
    require_pytorch_beside(target, Host("Linux", packages={"torch": "2.13.0+cu130"}))
    with pytest.raises(KilnError, match="sdkiln env install torch-cuda"):
        require_pytorch_beside(target, Host("Linux", packages={"torch": "2.13.0+cpu"}))
