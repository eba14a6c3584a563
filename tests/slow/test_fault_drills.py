"""Kills and full disks at seeded random moments. Nothing is left half written, and the resumed job passes its check."""

import hashlib
import random
import shutil
import time

import pytest

from sdkiln_backends.protocol.manifest import read_manifest
from tests.support.app import App, kill_all, wait_until
from tests.support.confinement import on_linux, small_disk

pytestmark = [pytest.mark.slow, on_linux]


def with_some_steps_cached(app, home, seed, lacking=()):
    """A new home that lacks a random half of the cache, so that every kind of step is met but a drill stays short."""
    chance = random.Random(seed)
    (home / "cache").mkdir(parents=True)
    for entry in sorted((app.home / "cache").iterdir()):
        is_kept = chance.random() < (0.8 if entry.name.startswith(("graph", "evidence")) else 0.3)
        if is_kept and not entry.name.startswith(lacking):
            shutil.copytree(entry, home / "cache" / entry.name)
    return App(home)


def assert_only_whole_exports(folder):
    for manifest in folder.glob("*/manifest.json"):
        for name, record in read_manifest(manifest.parent).files.items():
            assert hashlib.sha256((manifest.parent / name).read_bytes()).hexdigest() == record.sha256
    assert all((path / "check/result.json").exists() for path in folder.glob("[!.]*"))


def assert_resumes(app, job, out):
    before = app.events(job)
    done_before = {event["step"] for event in before if event.get("state") == "done"}
    resumed = app("resume", job).ok()
    assert resumed.json["check"]["status"] == "passed"
    assert list(out.iterdir()) == [resumed.export]
    assert_only_whole_exports(out)
    begun = {event["step"] for event in app.events(job)[len(before) :] if event["type"] == "step-started"}
    # A kill can fall between a step's end and its entry into the cache.
    assert len({step for step in done_before & begun if not step.startswith(("gather", "check"))}) <= 1


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    app = App(tmp_path_factory.mktemp("built") / "home")
    app("demo").ok()
    return app


@pytest.mark.parametrize("seed", range(20))
def test_a_kill_at_a_random_moment(built, tmp_path, seed):
    (out := tmp_path / "out").mkdir()
    step = (chance := random.Random(seed)).choice(["hash", "trace", "build", "build", "gather", "check"])
    entries = {"hash": "hashes", "trace": "graph", "build": "engine"}.get(step, ())
    app = with_some_steps_cached(built, tmp_path / "home", seed, lacking=entries)
    terminal = app.pausing_at(step, tmp_path / "paused").start("demo", "--out", out)
    job = wait_until(lambda: list(app.home.glob("jobs/*/journal.jsonl")))[0].parent.name
    (worker := app.paused_worker()).resume()
    time.sleep(chance.uniform(0, {"gather": 0.03, "build": 0.1}.get(step, 1)))
    workers = [worker] if seed % 3 != 1 else []
    kill_all(workers + (app.processes("sdkiln.runner") if seed % 3 else []))
    assert "Traceback" not in app.finish(terminal).stderr
    wait_until(lambda: not app.processes())
    assert_only_whole_exports(out)
    assert_resumes(app, job, out)


@pytest.mark.parametrize("seed", range(20))
def test_a_disk_that_fills_at_a_random_point(built, tmp_path, seed):
    with small_disk(tmp_path / "disk", 100) as resize:
        app, out = with_some_steps_cached(built, tmp_path / "disk/home", seed), tmp_path / "disk/out"
        out.mkdir()
        used = shutil.disk_usage(out).used // 1024
        resize(used + int(100 * 60 ** random.Random(seed).random()))  # 0.1 to 6 MB; the export alone needs 7
        failed = app("demo", "--force", "--out", out)
        assert (failed.status, failed.finding["category"]) == (1, "disk-space"), failed.json
        assert list(out.iterdir()) == []
        resize(100_000)
        assert_resumes(app, failed.json["job"], out)
