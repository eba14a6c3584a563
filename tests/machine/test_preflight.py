from dataclasses import replace

import pytest

from sdkiln.build.options import ExportOptions
from sdkiln.build.preflight import preflight
from sdkiln.jobs.history import CostedStep, History, Run
from sdkiln_backends.protocol.host import Computer, Host
from tests.doubles.gpu import Settings
from tests.doubles.nvml import GIB, Card, User, driver_variables, rtx_4090
from tests.doubles.system_files import container, memory
from tests.support.checkpoints import needs_real_layouts, real_layout, write_header
from tests.support.confinement import as_ordinary_user, on_linux, small_disk

RTX = ("--target", "tensorrt-rtx:sm_89")
MIB = 1 << 20


@pytest.fixture
def full_size(tmp_path):
    return lambda family: write_header(tmp_path / f"{family}.safetensors", real_layout(family))


def test_a_plan_lists_the_steps_that_the_export_then_runs(app, demo):
    planned = app("plan", "practice").ok().json
    every = [step["id"] for step in planned["cached"] + planned["steps"]]
    assert every == [
        step["id"] for step in next(e for e in app.events(demo.json["job"]) if e["type"] == "plan")["steps"]
    ]
    assert [step["id"] for step in planned["steps"]] == ["gather-1", "check-1"]
    assert planned["steps"][-1]["measured"]


@needs_real_layouts
@pytest.mark.parametrize(
    ("family", "size", "memory_mib", "disk_mib"),
    [("sd15", "512x768", 3626, 2008), ("sd15", "1024x1024", 4077, 2024), ("sdxl", "832x1216", 9660, 6725)],
)
def test_estimates_agree_with_recorded_full_size_builds(bare_app, full_size, family, size, memory_mib, disk_mib):
    estimate = bare_app("plan", full_size(family), *RTX, "--size", size, "--force").ok().json["estimate"]
    assert estimate["memory_bytes"] == pytest.approx(memory_mib * MIB, rel=0.1)
    assert estimate["disk_bytes"] == pytest.approx(disk_mib * MIB, rel=0.1)
    assert estimate["rough"] == []


@needs_real_layouts
def test_figures_from_public_reports_are_rough(bare_app, full_size):
    app = bare_app.with_gpu(Settings(name="NVIDIA A100", capability=(8, 0)))
    estimate = app("plan", full_size("sd15"), "--force").ok().json["estimate"]
    assert {"seconds", "memory_bytes", "device_memory_bytes"} <= set(estimate["rough"])
    assert "~" in app.start_plain("plan", full_size("sd15")).communicate()[0]


def test_history_corrects_time_memory_and_disk():
    step = CostedStep("build-unet-512x768", "Build", 100, "build x", False, 4000, 2000, rough=True)
    run = Run("build x", step.id, 100, 300, 6000, {"memory_bytes": [4000, 6000], "disk_bytes": [2000, 1000]})
    same = History(runs=[run]).corrected(step)
    assert (same.seconds, same.memory_bytes, same.disk_bytes, same.rough) == (300, 6000, 1000, False)
    larger = History(runs=[run]).corrected(replace(step, id="build-unet-1024x1024", seconds=200, memory_bytes=8000))
    assert (larger.seconds, larger.memory_bytes, larger.rough) == (600, 12000, True)
    assert History(runs=[run]).corrected(replace(step, id="build-text_encoder_2")).memory_bytes == 4000
    full_size = replace(step, seconds=9000, memory_bytes=400_000)
    assert History(runs=[run]).corrected(full_size).memory_bytes == 400_000


@needs_real_layouts
def test_only_a_certain_lack_of_memory_blocks_and_force_overrides(machine, full_size):
    sdxl = full_size("sdxl")
    tight = machine(memory(9))("plan", sdxl, *RTX)
    assert (tight.status, tight.codes[0], tight.finding["severity"]) == (0, "memory-tight", "warning")
    small = machine(container(6 * GIB, 2))
    for command in ("plan", "export"):
        refused = small(command, sdxl, *RTX)
        assert (refused.status, refused.codes[0], refused.finding["category"]) == (2, "memory-short", "host-memory")
        assert all(word in refused.finding["fix"] for word in ("container's limit", "--on HOST", "--force"))
    assert not small("jobs").json["jobs"]
    assert small("plan", sdxl, *RTX, "--force").ok().finding["severity"] == "warning"


@needs_real_layouts
def test_a_smaller_size_is_offered_only_where_it_helps(machine, full_size):
    app = machine(memory(6))
    reply = app("plan", full_size("sd15"), *RTX, "--size", "1360x2048")
    assert (reply.status, reply.codes[0]) == (2, "memory-short")
    remedy, force = reply.finding["remedies"]
    smaller = app("plan", full_size("sd15"), *RTX, "--size", *remedy["changes"]["sizes"]).ok()
    assert {finding["severity"] for finding in smaller.json["findings"]} == {"info"}
    without_weights, last = app("plan", full_size("sdxl"), *RTX).finding["remedies"]  # there it is the weights
    assert (without_weights["changes"]["swappable"], last) == (True, force)


@needs_real_layouts
def test_device_memory(machine, full_size):
    small = Card("NVIDIA GeForce RTX 3050", (8, 6), 4 * GIB)
    refused = machine(driver=driver_variables(small))("plan", full_size("sdxl"))
    assert (refused.status, refused.codes[0]) == (2, "device-memory-short")
    crowded = rtx_4090(used=21 * GIB, users=[User(4_000_000, 20 * 1024)])
    reply = machine(driver=driver_variables(crowded, rtx_4090()))("plan", full_size("sdxl")).ok()
    assert (reply.codes[0], "process 4000000 (20.0 GiB)" in reply.finding["evidence"]) == ("device-busy", True)
    assert reply.finding["remedies"][0]["changes"]["device"].startswith("GPU-5b1c8e01")


@needs_real_layouts
def test_a_volume_that_is_too_small(bare_app, full_size, tmp_path):
    with small_disk(tmp_path / "small", 500):
        reply = bare_app("export", full_size("sd15"), *RTX, "--out", tmp_path / "small")
    assert (reply.status, reply.codes[0]) == (2, "disk-short")
    assert "for the output" in reply.finding["title"]


@on_linux
def test_an_unwritable_folder(bare_app):
    reply = as_ordinary_user(bare_app)("plan", "practice", "--out", "/usr/engines")
    assert (reply.status, reply.codes) == (2, ["folder-unwritable"])


@needs_real_layouts
def test_the_cpu_targets_memory_follows_the_model_and_its_largest_size(machine, full_size):
    app = machine(memory(16))
    assert app("plan", "practice", "--size", "768x768").ok().json["estimate"]["memory_bytes"] < 6 * GIB
    assert "memory-short" not in app("plan", full_size("sd15"), "--size", "1024x1024").ok().codes
    assert app("plan", full_size("sd15"), "--size", "512x768,2048x2048").codes[0] == "memory-short"
    measured = 4.63 * GIB
    assert app("plan", full_size("sd15"), "--size", "256x384").json["estimate"]["memory_bytes"] == pytest.approx(
        measured, rel=0.1
    )


def test_a_size_with_a_known_fault(bare_app):
    reply = bare_app("plan", "practice", *RTX, "--size", "2048x2048", "--force").ok()
    assert "size-known-fault" in reply.codes
    assert "size-known-fault" not in bare_app("plan", "practice", *RTX, "--size", "1536x1536", "--force").ok().codes


@pytest.mark.parametrize(("depth", "blocked"), [(0, False), (200, True)])
def test_a_windows_path_that_will_be_too_long(monkeypatch, tmp_path, depth, blocked):
    monkeypatch.setenv("SDKILN_HOME", str(tmp_path))
    host = Host("Windows", packages={"onnxruntime": "1.32.0"}, computer=Computer(longest_path=259))
    report = preflight("practice", ExportOptions(out=tmp_path / ("e" * depth) / "export"), host).report
    assert (report.blocked, report.findings[0].code == "path-too-long") == (blocked, blocked)
