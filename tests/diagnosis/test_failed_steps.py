"""Every failed step goes through the rules."""

import sys

import pytest

from sdkiln.support.diagnosis.exits import Ending, explain_failure
from sdkiln_backends.protocol.findings import Finding

BUFFER = "[GCA035] Instruction: I-1 couldn't be allocated in SB\n"
VAGUE_RUN = Finding("engine-run-failed", "engine-mismatch", "", "The PyTorch Neuron Runtime could not be initialized.")
NOT_LOADED = "walrus_driver: error while loading shared libraries: libxml2.so.2: cannot open shared object file"
SPECIFIC = Finding("gpu-memory-full", "device-memory", "Its own words")


@pytest.mark.parametrize(
    ("reported", "status", "log", "code"),
    [
        (Finding("unexpected-error", "unknown", ""), 1, BUFFER, "neuron-on-chip-buffer"),
        (Finding("build-failed", "compiler-bug", ""), 1, BUFFER, "neuron-on-chip-buffer"),
        (Finding("build-failed", "compiler-bug", ""), 1, "neuronx-cc failed with 70", "build-failed"),
        (Finding("download-failed", "model-access", ""), 1, "urlopen error", "download-failed"),
        (Finding("neuron-compiler-error", "compiler-bug", ""), 1, NOT_LOADED, "neuron-system-library"),
        (VAGUE_RUN, 0, "ERROR NRT:nrt_init Unable to determine Neuron Driver version.", "neuron-no-device"),
        (VAGUE_RUN, 0, "NeuronCore(s) not available - Requested:nc1-nc1 Available:0", "neuron-cores-busy"),
        (VAGUE_RUN, 0, "Error notifications found on NC 0: INFER_ERROR_SUBTYPE_NUMERICAL", "neuron-nan"),
        (VAGUE_RUN, 0, "", "engine-run-failed"),
        (None, -4, "", "cpu-too-old"),
        (SPECIFIC, 1, BUFFER, "gpu-memory-full"),
        (None, -6, "what(): std::bad_alloc", "out-of-memory"),
        (None, -9, BUFFER, "worker-killed"),
        (None, 1, "Building TensorRT engine for unet.onnx", "worker-failed"),
    ],
)
def test_a_rule_replaces_only_a_vaguer_account(tmp_path, reported, status, log, code):
    (tmp_path / "build.log").write_text(log)
    (tmp_path / "build-other.log").write_text("No space left on device")
    assert explain_failure(reported, Ending(status, "", 0, False), "Build", tmp_path / "build.log").code == code


def test_the_neuron_compilers_own_log_is_read_too(tmp_path):
    (tmp_path / "build.log").write_text("RuntimeError: neuronx-cc failed with 70")
    (tmp_path / "build-log-neuron-cc.txt").write_text(BUFFER)
    assert (
        explain_failure(None, Ending(1, "", 0, False), "Build", tmp_path / "build.log").code == "neuron-on-chip-buffer"
    )


def test_a_watched_command_leads_with_a_cause_far_above_its_last_words(bare_app):
    script = f"print({BUFFER!r}); print('Compiler status PASS\\n' * 900); raise KeyError('vae_encoder')"
    reply = bare_app.watch(sys.executable, "-c", script, stall=60)
    assert (reply.status, reply.finding["code"]) == (1, "neuron-on-chip-buffer")
    assert f"line 1: {BUFFER.strip()}" in reply.finding["evidence"]
    assert bare_app("explain", reply.json["job"]).ok().finding == reply.finding
