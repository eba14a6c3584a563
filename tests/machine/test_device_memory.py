"""A device's memory and holders: Inferentia's through its driver's files, and a card's on Windows."""

import ctypes
import os
from dataclasses import replace

import psutil
import pytest

from sdkiln.environments.targets import backends
from sdkiln.jobs.supervision.guard import device_alarm
from sdkiln.jobs.supervision.sampler import Sampler
from sdkiln.machine import detect
from sdkiln.machine.gpu_load import GpuMonitor, GpuReading, own_load
from sdkiln.support.bundles.contents import HARDWARE
from sdkiln.support.bundles.making import make_bundle
from sdkiln.system.usage import windows_memory
from sdkiln_backends.protocol.host import Target
from sdkiln_backends.protocol.remedies import Changes
from sdkiln_backends.tensorrt.video_memory import budget_left
from tests.doubles.system_files import GIB, instance, write_files
from tests.support.app import wait_until
from tests.support.confinement import on_linux

COUNTERS = "sys/devices/virtual/neuron_device/neuron0/neuron_core0/stats/memory_usage/device_mem"
SDK = {"optimum-neuron": "0.4.5", "torch-neuronx": "2.8.0.2.10.16998", "neuronx-cc": "2.21.33363.0"}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(detect, "ROOT", write_files(tmp_path / "root", instance("inf2.24xlarge")))
    return detect.ROOT


def hold_chip(root, command):
    files = {"proc/4242/comm": "jupyter", "proc/4242/cmdline": command, "proc/4242/fdinfo/3": "flags:\t0100002"}
    write_files(root, {**files, f"{COUNTERS}/total": GIB})
    (root / "proc/4242/fd").mkdir()
    (root / "proc/4242/fd/3").symlink_to("/dev/neuron0")
    return replace(detect.detect_host(), packages=SDK)


@on_linux
def test_a_spike_between_two_samples_is_charted_and_warned_of(root):
    monitor = GpuMonitor(os.environ)
    try:
        sampler = Sampler(psutil.Process(), [root], None, wait_until(lambda: monitor.readings() and monitor.readings))
        idle = sampler.take(0, progressed=False)
        write_files(root, {f"{COUNTERS}/peak": 31 * GIB // 2})
        spike = wait_until(lambda: (sample := sampler.take(0, progressed=False)).device_memory and sample)
    finally:
        monitor.close()
    assert (spike.device_memory, spike.device_memory_total, spike.gpu_load) == (31 * GIB // 2, 6 * 32 * GIB, None)
    assert (device_alarm([idle], "Check"), device_alarm([idle, spike], "Check").code) == (None, "device-memory-low")


@on_linux
def test_another_holder_blocks_both_a_compile_and_a_run(root):
    host, backend, target = hold_chip(root, "jupyter"), backends()["neuron"], Target("neuron", SDK["neuronx-cc"])
    (busy,) = backend.known_faults(target, host, [])
    assert backend.cannot_run(target, host) == busy
    assert (busy.severity, "jupyter (4242)" in busy.evidence) == ("error", True)
    assert busy.remedies[0].changes == Changes(device="1")
    assert backend.cannot_run(target, replace(host, device="1")) is None


@on_linux
def test_a_worker_of_ours_is_waited_for_and_blocks_nothing(root):
    assert not hold_chip(root, "python /app/sdkiln_backends/protocol/worker.py").chip.held


@on_linux
def test_a_bundle_has_the_runtimes_release_and_the_chips_peak(root):
    write_files(root, {"opt/aws/neuron/lib/libnrt.so.2.28.23.0": "", f"{COUNTERS}/peak": 5 * GIB})
    (root / "opt/aws/neuron/lib/libnrt.so.1").symlink_to("libnrt.so.2.28.23.0")
    hardware = make_bundle(None).files[HARDWARE]
    assert '"neuron_runtime": "2.28.23.0"' in hardware
    assert '"neuron_driver": "2.24.7.0"' in hardware
    assert f'"memory_peak": {5 * GIB}' in hardware


class GraphicsKernel:
    """gdi32's three calls, which read and write their structures at the offsets that d3dkmthk.h gives."""

    def __init__(self, luid):
        self.luid, self.open = luid, set()

    def D3DKMTOpenAdapterFromLuid(self, pointer):
        if ctypes.string_at(pointer, 8) != self.luid:
            return 0xC000000D
        ctypes.cast(pointer, ctypes.POINTER(ctypes.c_uint32))[2] = 64
        self.open.add(64)
        return 0

    def D3DKMTQueryVideoMemoryInfo(self, pointer):
        assert ctypes.cast(pointer, ctypes.POINTER(ctypes.c_uint32))[:4] == [0, 0, 64, 0]
        sizes = ctypes.cast(pointer, ctypes.POINTER(ctypes.c_uint64))
        sizes[2], sizes[3] = 5 * GIB, 2 * GIB
        return 0

    def D3DKMTCloseAdapter(self, pointer):
        self.open.remove(ctypes.cast(pointer, ctypes.POINTER(ctypes.c_uint32))[0])
        return 0


def test_windows_budget_is_read_for_the_right_card():
    kernel = GraphicsKernel(b"\x07\x01\0\0\0\0\0\0")
    assert (budget_left(kernel, b"\x07\x01"), budget_left(kernel, b"\x08"), kernel.open) == (3 * GIB, None, set())


@pytest.mark.parametrize(("has_cuda", "expected"), [(True, 2 * GIB), (False, 9 * GIB)])
def test_video_memory_is_not_charged_to_a_windows_process(has_cuda, expected):
    assert windows_memory(9 * GIB, 2 * GIB, lambda: has_cuda) == expected


@pytest.mark.parametrize(("load", "own"), [(4, 0), (90, None)])
def test_a_desktops_use_of_the_card_does_not_hide_a_hang(load, own):
    assert own_load([GpuReading(load=load, processes=[7, 1200, 3400])], [7]) == own
