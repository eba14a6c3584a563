"""A backend that was written against 0.1.0 still loads and works."""

from pathlib import Path

import pytest


@pytest.fixture
def with_plugin(app):
    return app.with_variables(PYTHONPATH=str(Path(__file__).with_name("plugin")))


def test_one_that_takes_graphs_also_gets_img2img(with_plugin):
    reply = with_plugin("demo", "--target", "old-graph", "--size", "64x64", "--with", "img2img").ok()
    assert (reply.json["check"]["status"], reply.json["check"]["device"]) == ("passed", "old device")
    statuses = {each["target"]: each["status"] for each in with_plugin("hardware").ok().json["targets"]}
    assert statuses["old-graph"] == "builds-and-runs"


def test_one_that_takes_modules_keeps_its_fixed_shapes_and_its_ladder(with_plugin):
    assert with_plugin("plan", "practice", "--target", "old-module", "--batch", 2).codes == ["range-unsupported"]
    reply = with_plugin("demo", "--target", "old-module", "--size", "64x64").ok()
    assert (reply.json["check"]["status"], "part-rebuilt" in reply.codes) == ("passed", True)
