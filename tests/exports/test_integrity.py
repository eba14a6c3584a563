"""A verdict belongs to the bytes that were checked, and what is known to be damaged is never used again."""

import json
import os
import shutil
from dataclasses import replace

import pytest

import sdkiln
from sdkiln.build.cache import Cache
from sdkiln.exports.checks import failed_check_warnings, store_check, stored_check
from sdkiln.exports.placement import Destination, existing_export
from sdkiln.system import hashes
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.findings import Finding
from sdkiln_backends.protocol.manifest import read_manifest
from sdkiln_backends.protocol.steps import Engine
from tests.library.conftest import user_home  # noqa: F401
from tests.library.test_damaged_files import home, run  # noqa: F401
from tests.support.app import manifest_of
from tests.support.checkpoints import UNET_FILE, altered_practice_model

UNET = "unet-128x192"
WEIGHTS = f"{UNET}/weights.bin"
DAMAGED = Check("failed", "It is damaged.", [Finding("export-damaged", "engine-mismatch", "It is damaged")])
WRONG = Check("failed", "It is wrong.", [Finding("engine-wrong", "numerics", "It is wrong", component=UNET)])


def zero_64_kib(path):
    """It keeps the file's size and modification time."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(bytes(64 << 10))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def copy_another_over(path):
    """As `cp -p` does, with a file of the same size and age."""
    zero_64_kib(other := shutil.copy2(path, path.parents[2] / "other.bin"))
    shutil.copy2(other, path)


@pytest.fixture
def export(demo, home, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(hashes, "_REMEMBERED_FROM_BYTES", 0)  # as for a real model's files
    folder = shutil.copytree(demo.export, tmp_path / "engines")
    store_check(folder, stored_check(demo.export))
    return folder


@pytest.fixture
def cache(export):
    """It holds the export's UNet under "engine"."""
    cache, manifest = Cache(), read_manifest(export)
    files = {name: manifest.files[f"{UNET}/{name}"] for name in ("model.onnx", "weights.bin")}
    with cache.making("engine") as folder:
        for name in files:
            shutil.copyfile(export / UNET / name, folder / name)
        cache.commit("engine", Engine("model.onnx", files))
    assert cache.get("engine", Engine)
    return cache


def is_reused(export):
    return existing_export(Destination(export, exact=False), lambda *_: True) == export


@pytest.mark.parametrize("damage", [zero_64_kib, copy_another_over])
def test_changed_bytes_under_the_old_time_are_neither_checked_nor_reused_nor_drawn_with(export, run, damage):  # noqa: F811
    assert (run("show", export).json["status"], is_reused(export)) == ("checked", True)
    damage(export / WEIGHTS)
    assert (run("show", export).json["status"], is_reused(export)) == ("failed", False)
    refusal = run("generate", export, "--prompt", "x", "--out", export.with_name("p.png"))
    assert (refusal.status, refusal.codes, WEIGHTS in refusal.finding["evidence"]) == (2, ["export-damaged"], True)
    with pytest.raises(sdkiln.KilnError, match="sdkiln rebuild"):
        sdkiln.load(export)


def test_a_cache_entry_with_changed_bytes_under_the_old_time_is_not_used(cache):
    zero_64_kib(cache.files("engine") / "weights.bin")
    assert cache.get("engine", Engine) is None


def test_damage_that_leaves_no_trace_is_unlearnt_everywhere_once_a_check_finds_it(export, cache):
    sha256 = read_manifest(export).files[WEIGHTS].sha256
    for path in (export / WEIGHTS, cache.files("engine") / "weights.bin"):
        zero_64_kib(path)
        hashes.remember_hash(path, sha256)  # a failing disk changes no stamp
    assert is_reused(export)
    store_check(export, DAMAGED)
    assert (is_reused(export), cache.get("engine", Engine)) == (False, None)


def test_an_engine_that_was_proved_wrong_is_built_again_until_it_passes(export, cache):
    passed = stored_check(export)
    store_check(export, WRONG)
    assert (is_reused(export), cache.get("engine", Engine)) == (False, None)
    store_check(export, replace(passed, pictures=[]))
    assert is_reused(export)
    assert cache.get("engine", Engine)


def test_a_failure_is_told_to_whoever_draws_and_a_skipped_check_does_not_clear_it(export):
    assert failed_check_warnings(export, read_manifest(export)) == []
    store_check(export, WRONG)
    store_check(export, Check("not-run", "The check was skipped, as asked."))
    with pytest.warns(UserWarning, match="failed its check.*It is wrong"):
        sdkiln.load(export).close()


def test_a_verdict_does_not_pass_to_other_files_with_their_own_manifest(export):
    manifest = manifest_of(export)
    manifest["files"][WEIGHTS]["sha256"] = "0" * 64
    (export / "manifest.json").write_text(json.dumps(manifest))
    assert stored_check(export) is None


@pytest.mark.slow
def test_the_advice_works_from_the_command_line(bare_app, tmp_path):
    app, drawing = bare_app, ("--prompt", "a red circle", "--steps", 2, "--out", tmp_path / "p.png")

    def exported(model="practice", *options):
        reply = app("export", model, "--size", "128x192", *options).ok()
        assert app("check", reply.export).ok().json["check"]["status"] == "passed"
        return reply

    first = exported().export
    zero_64_kib(first / WEIGHTS)
    assert app("check", first).codes == app("generate", first, *drawing).codes == ["export-damaged"]
    second = exported().export
    assert (second != first, app("show", first).json["status"]) == (True, "failed")
    app("check", app("rebuild", first).ok().export).ok()
    assert app("export", "practice", "--size", "128x192", "--out", first).codes[0] == "destination-taken"

    for path in app.home.glob("cache/engine-*/files/weights.bin"):
        if path.stat().st_size == (second / WEIGHTS).stat().st_size:
            zero_64_kib(path)
    built = [step for step in app.steps_run(exported("practice", "--out", tmp_path / "third")) if "build" in step]
    assert built == [f"build-{UNET}-fp32"]

    model = altered_practice_model(tmp_path / "other", UNET_FILE, lambda each: each["conv_out.weight"].__imul__(0.9))
    shutil.copy2(exported(model).export / WEIGHTS, second / WEIGHTS)
    assert app("generate", second, *drawing).codes == app("check", second).codes == ["export-damaged"]

    store_check(tmp_path / "third", replace(DAMAGED, findings=[]))
    for command in (("generate", *drawing), ("compare", "--steps", 2)):
        assert "check-failed-before" in app(command[0], tmp_path / "third", *command[1:]).ok().codes
