from dataclasses import replace

import pytest

from sdkiln.environments.targets import backends, choose_target
from sdkiln.machine.nvidia import visible_gpus
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.host import Gpu, Host, Target
from tests.doubles.gpu import Settings

PACKAGES = {"onnxruntime": "1.32.0", "tensorrt-rtx": "1.7.1", "tensorrt-cu12": "10.1.0", "cuda-bindings": "13.5.1"}
RTX_4090, A100 = (
    Gpu("NVIDIA GeForce RTX 4090", "GPU-aa11", "sm_89"),
    Gpu("NVIDIA A100-SXM4-40GB", "GPU-bb22", "sm_80", "1"),
)
L4, H100 = Gpu("NVIDIA L4", "GPU-c", "sm_89"), Gpu("NVIDIA H100", "GPU-d", "sm_90")
GTX_1080 = Gpu("NVIDIA GeForce GTX 1080", "GPU-e", "sm_61")


def host(*gpus, without=None):
    return Host("Linux", list(gpus), packages={name: v for name, v in PACKAGES.items() if name != without})


@pytest.mark.parametrize(
    ("text", "machine", "expected"),
    [
        ("auto", host(), "cpu"),
        ("auto", host(RTX_4090), "tensorrt-rtx:sm_89"),
        ("auto", host(GTX_1080), "cpu"),
        ("auto", host(H100), "tensorrt-classic:sm_90"),
        ("tensorrt", host(A100), "tensorrt-classic:sm_80"),
        ("tensorrt", host(L4), "tensorrt-classic:sm_89"),
        ("TensorRT", host(RTX_4090, without="tensorrt-rtx"), "tensorrt-classic:sm_89"),
        ("tensorrt-rtx:sm_89", host(), "tensorrt-rtx:sm_89"),
        ("tensorrt_rtx:8.6", host(A100), "tensorrt-rtx:sm_86"),
        ("tensorrt:SM120", host(), "tensorrt-rtx:sm_120"),
    ],
)
def test_the_target_that_is_chosen(text, machine, expected):
    assert str(choose_target(text, machine).target) == expected


def test_falling_back_to_the_cpu_beside_a_good_gpu_is_never_silent():
    choice = choose_target("auto", host(A100, without="tensorrt-cu12"))
    assert str(choice.target) == "cpu"
    assert [(finding.code, finding.severity) for finding in choice.findings] == [("tensorrt-missing", "warning")]


@pytest.mark.parametrize(
    ("text", "machine", "code"),
    [
        ("tensorrt", host(), "gpu-missing"),
        ("tensorrt-classic", host(), "gpu-missing"),
        ("tensorrt", host(GTX_1080), "gpu-too-old"),
        ("tensorrt-rtx", host(H100), "architecture-unknown"),
        ("tensorrt-rtx:sm_89", host(without="tensorrt-rtx"), "tensorrt-missing"),
        ("tensorrt-classic", replace(host(A100), packages={"tensorrt": "10.0.1"}), "tensorrt-too-old"),
        ("tensorrt-classic:sm_80", host(), "target-unknown"),
        ("tpu", host(), "target-unknown"),
    ],
)
def test_refusals(text, machine, code):
    with pytest.raises(KilnError) as refusal:
        choose_target(text, machine)
    assert refusal.value.finding.code == code
    assert refusal.value.finding.advice()


@pytest.mark.parametrize(
    ("target", "machine", "code"),
    [
        (Target("tensorrt-rtx", "1.7.1", "sm_89"), host(RTX_4090), None),
        (Target("tensorrt-rtx", "1.7.1", "sm_89"), host(A100), "gpu-different"),
        (Target("tensorrt-rtx", "1.6.0", "sm_89"), host(RTX_4090), "tensorrt-different"),
        (Target("tensorrt-rtx", "1.7.1", "sm_89"), host(RTX_4090, without="cuda-bindings"), "cuda-bindings-missing"),
        (Target("tensorrt-classic", "10.1.0", "sm_80", system="Windows"), host(A100), "gpu-different"),
    ],
)
def test_where_an_engine_can_run(target, machine, code):
    obstacle = backends()[target.backend].cannot_run(target, machine)
    assert (obstacle and obstacle.code) == code


@pytest.mark.parametrize(
    ("chosen", "expected"), [("1,0", [A100, RTX_4090]), ("GPU-bb", [A100]), ("", []), ("-1", []), ("0,7,1", [RTX_4090])]
)
def test_cuda_visible_devices(chosen, expected):
    assert visible_gpus([RTX_4090, A100], chosen) == expected


def test_a_driver_that_needs_a_restart_is_named(app):
    reply = app.with_gpu(Settings(fail={"nvmlInit": 18}))("demo", "--target", "tensorrt")
    assert reply.status == 2
    assert "restart" in reply.finding["fix"].lower()
