"""A file beyond a limit is refused with that limit, and the manual states it."""

import json

import pytest

from sdkiln.models.adjustments import Adjustments, Lora
from sdkiln.models.inspection import inspect_model
from sdkiln.models.opening import find_model
from sdkiln.support.bundles.opening import open_file
from sdkiln_backends.protocol.bounded_json import parse_bounded
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.manifest import read_manifest
from sdkiln_backends.protocol.units import MIB
from tests.diagnosis.test_log_forms import explain_bytes
from tests.diagnosis.test_rules import OOM
from tests.limits import oversized
from tests.support.app import ROOT
from tests.support.checkpoints import write_header

MANUAL = (ROOT / "docs/limits.md").read_text("utf-8")
MODELS = {
    "a long name": (lambda path: oversized.long_name(path, 5000), "500 characters"),
    "a long header": (lambda path: oversized.header(path, "{" + " " * 32 * MIB + "}"), "32 MiB"),
    "empty lists": (lambda path: oversized.header(path, '{"a":[' + "[]," * 300_000 + "[]]}"), "500,000 values"),
    "many tensors": (lambda path: oversized.tensors(path, 20_001), "20,000"),
    "a deep header": (lambda path: oversized.header(path, '{"a":' * 600 + "1" + "}" * 600), "32 levels"),
    "a deep config": (lambda path: oversized.config(path, "[" * 600 + "]" * 600), "32 levels"),
    "a long config": (lambda path: oversized.config(path, json.dumps("x" * 4 * MIB)), "4 MiB"),
    "a long pickle": (lambda path: oversized.zipped_pickle(path, b"]" * 32 * MIB), "32 MiB"),
    "a long old pickle": (lambda path: oversized.old_pickle(path, b"X\0\0\0\3" + b"x" * 33 * MIB), "32 MiB"),
    "a pickle of classes": (lambda path: oversized.old_pickle(path, b"ca\nb\n" * 20_000), "1,000,000 steps"),
    "a crowded zip": (lambda path: oversized.zipped_pickle(path, b"}", others=17_000), "4 MiB"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model(tmp_path, name):
    write, limit = MODELS[name]
    write(path := tmp_path / "model")
    [finding] = inspect_model(str(path)).findings
    assert finding.code == "model-over-limit"
    assert f"limit of {limit}" in finding.evidence
    assert limit in MANUAL


def test_a_loras_config_and_an_exports_manifest(tmp_path):
    write_header(tmp_path / "adapter_model.safetensors", {"a.lora_A.weight": [1, 4], "a.lora_B.weight": [4, 1]})
    for name in ("adapter_config.json", "manifest.json"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(4 * MIB + 1)
    with pytest.raises(KilnError, match="PEFT config is over the limit of 4 MiB"):
        find_model("practice", Adjustments([Lora(str(tmp_path))]))
    with pytest.raises(KilnError, match="over the limit of 4 MiB"):
        read_manifest(tmp_path)


def test_what_stands_in_a_string_counts_towards_no_limit():
    tags = {"tags": json.dumps({"[a\\": "[," * 600_000}), "ends in": "\\"}
    assert parse_bounded(json.dumps(tags).encode("utf-16"), 100 * MIB) == tags


@pytest.mark.parametrize("nesting", [b"2\x86" * 200, b"\x85" * 300_000], ids=["doubling", "deep"])
def test_a_tuple_that_could_never_be_hashed_is_only_a_key(tmp_path, nesting):
    oversized.zipped_pickle(path := tmp_path / "model.ckpt", b"})" + nesting + b"Ns")
    assert inspect_model(str(path)).findings[0].code == "model-unknown"


@pytest.mark.parametrize(("method", "limit"), [("gz", 512), ("xz", 64), ("bz2", 64), ("zip", 512)])
def test_a_packed_log(tmp_path, method, limit):
    path = tmp_path / "log"
    oversized.zip_of_logs(path, 3000) if method == "zip" else oversized.packed_log(path, method, 3000)
    with pytest.raises(KilnError, match=rf"unpacks to more than the limit of {limit}\.0 MiB"):
        open_file(path)
    assert f"{limit} MiB" in MANUAL


def test_a_log_with_a_hole_at_its_start_is_not_taken_for_utf_32():
    assert explain_bytes(bytes(1001) + OOM.encode()).code == "gpu-memory-full"
