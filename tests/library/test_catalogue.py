"""The list of exports, and the commands about them."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from sdkiln.cli.parser import join_sizes
from sdkiln.exports.catalogue import Catalogue, latest_check, search_entries
from sdkiln.exports.verdicts import part_verdicts
from sdkiln.machine.detect import detect_host
from sdkiln.system.processes import command_words
from sdkiln_backends.pipelines.verdicts import judge_error
from sdkiln_backends.protocol.check import Comparison
from sdkiln_backends.protocol.host import Gpu
from sdkiln_backends.protocol.manifest import read_manifest
from tests.support.app import manifest_of


@pytest.fixture
def copy(demo, bare_app, monkeypatch):
    monkeypatch.setenv("SDKILN_HOME", str(bare_app.home))
    return lambda name: shutil.copytree(demo.export, bare_app.home / "exports" / name)


def test_each_status_is_told_and_follows_changes(copy):
    host, catalogue = detect_host(), Catalogue()
    host = replace(host, gpus=[Gpu("RTX 4090", "GPU-a", "sm_89")], driver="580.65", cuda="13.0")
    whole, old = copy("whole"), copy("old")
    copy(".being-made")
    (copy("unchecked") / "check" / "result.json").unlink()
    (copy("cut") / "manifest.json").write_text('{"format": "sdkiln-export", "vers')
    manifest = manifest_of(old)
    for part in manifest["components"]:
        part["target"] = {"backend": "tensorrt-rtx", "version": "1.0.0.21", "architecture": "sm_89"}
    (old / "manifest.json").write_text(json.dumps(manifest))

    def statuses(query=""):
        return {entry.export.name: entry.status for entry in search_entries(catalogue.entries(host), query)}

    assert statuses() == {"whole": "checked", "unchecked": "not-run", "cut": "failed", "old": "stale"}
    assert statuses("128×192 TensorRT") == {"old": "stale"}
    shutil.rmtree(whole / "tokenizer")
    assert statuses("whole") == {"whole": "failed"}


def test_an_export_from_elsewhere_is_listed_shown_and_trashed(demo, user_home, bare_app, tmp_path):
    export = shutil.copytree(demo.export, tmp_path / "Zoë's engines")
    (listed,) = bare_app("library", "--add", export).ok().json["exports"]
    assert (listed["export"], listed["status"], listed["sizes"]) == (str(export), "checked", ["128x192"])
    assert bare_app("delete", export, tmp_path / "user").status == 2
    assert export.exists()
    bare_app("delete", export).ok()
    assert not export.exists()
    assert sys.platform != "linux" or list(user_home.rglob("Zoë's engines/manifest.json"))
    assert bare_app("library").json["exports"] == []


def test_the_program_in_how_to_use_it_runs(demo, app, tmp_path):
    program = next(way["code"] for way in app("show", demo.export).ok().json["usage"] if "Python" in way["title"])
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=app.environment, check=True)
    assert (tmp_path / "picture.png").exists()


@pytest.mark.parametrize(("error", "tone"), [(1e-6, "good"), (5e-5, "warning"), (0.9, "error"), (None, "error")])
@pytest.mark.parametrize("as_in_0_1_0", [False, True])
def test_the_plain_words_agree_with_the_check(demo, error, tone, as_in_0_1_0):
    manifest = read_manifest(demo.export)
    unet = manifest.components[1]
    findings = list(filter(None, [error and judge_error(unet, error, exact_fp32=True)]))
    findings = [replace(each, component=None) for each in findings] if as_in_0_1_0 else findings
    at_the_ends_of_its_range = Comparison(unet.name, None, 1)
    comparisons = [Comparison(unet.name, error, 1), at_the_ends_of_its_range]
    check = replace(latest_check(demo.export), comparisons=comparisons, findings=findings)
    assert [verdict.tone for verdict in part_verdicts(manifest, check)] == ["muted", tone, "muted"]


def test_a_size_out_of_range_comes_with_the_command_that_adds_it(app, demo):
    refused = app("generate", demo.export, "--prompt", "a", "--size", "256", "x", "256", "--out", "never.png")
    typed = command_words(refused.finding["fix"].partition(": ")[2])
    assert typed == ["sdkiln", "rebuild", str(demo.export), "--size", "128x192,256x256"]
    assert join_sizes(["plan", "--size", "64x64", "-", "96x96", "--json"])[2:] == ["64x64 - 96x96", "--json"]
