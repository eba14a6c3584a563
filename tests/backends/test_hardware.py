"""Runs wherever there is an NVIDIA GPU or an Inferentia chip, on each backend that is installed."""

import os

import pytest

from tests.support.pictures import subject_colour

NOT_HERE = {
    "gpu-missing",
    "gpu-too-old",
    "tensorrt-missing",
    "architecture-unknown",
    "neuron-missing",
    "neuron-device-missing",
}


@pytest.fixture(params=["tensorrt-rtx", "tensorrt-classic"])
def export_on_gpu(request, app_on_real_machine):
    def export(*arguments):
        reply = app_on_real_machine("export", *arguments, "--target", request.param)
        if reply.status == 2 and reply.codes[0] in NOT_HERE:
            pytest.skip(reply.finding["title"])
        assert reply.ok().json["check"]["status"] == "passed"
        return reply.export

    return export


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_the_practice_model_draws_on_the_gpu(export_on_gpu, app_on_real_machine, tmp_path, precision):
    export = export_on_gpu("practice", "--precision", precision)
    app_on_real_machine("generate", export, "--prompt", "a green square", "--seed", 1, "--out", tmp_path / "p.png").ok()
    assert subject_colour(tmp_path / "p.png") == "green"


def test_sdxl_passes_its_check_on_the_gpu(export_on_gpu, tiny_sdxl):
    assert (export_on_gpu(tiny_sdxl[1], "--size", "72x104") / "check" / "72x104.png").exists()


@pytest.mark.parametrize("target", ["tensorrt-rtx", "tensorrt-classic", "neuron"])
def test_the_selftest_passes(app_on_real_machine, target):
    """For neuron, SDKILN_TEST_NEURON_PYTHON names an environment that has AWS's packages."""
    python = os.environ.get("SDKILN_TEST_NEURON_PYTHON") if target == "neuron" else None
    reply = app_on_real_machine("selftest", "--target", target, *(["--python", python] if python else []))
    if reply.status == 2 and reply.codes[0] in NOT_HERE:
        pytest.skip(reply.finding["title"])
    assert reply.ok().json["check"]["status"] == "passed"
