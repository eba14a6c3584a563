"""Our own parsers, on sound files that are changed at random. Each must answer or refuse, and raise nothing else."""

import bz2
import contextlib
import gzip
import io
import json
import lzma
import pickle
import random
import struct
import zipfile

import pytest

from sdkiln.jobs.supervision.output_progress import OutputProgress
from sdkiln.models.adjustments import Lora
from sdkiln.models.inspection import inspect_model
from sdkiln.models.lora import with_lora
from sdkiln.models.opening import find_as_stored
from sdkiln.support.bundles.comparing import compare
from sdkiln.support.bundles.contents import Bundle
from sdkiln.support.bundles.masking import Masker
from sdkiln.support.bundles.opening import open_file
from sdkiln.support.bundles.report import report_html
from sdkiln.support.bundles.summary import ticket_text
from sdkiln.support.diagnosis.rules import all_rules
from sdkiln.system.edited_files import take_problems
from sdkiln.system.settings import SETTINGS, change_settings, read_settings
from sdkiln_backends.protocol.findings import KilnError
from tests.bundles.jobs import members, write_zip
from tests.support.app import ROOT
from tests.support.checkpoints import write_header

SAMPLES = ROOT / "tests/formats/samples/0.1.0"
ODD_VALUES = [None, True, -1, 0, 3, 2**63, 10**400, 1e308, float("nan"), "", "F16", "\ud800", "\0", "../x", [], {}]
ODD_VALUES += [[0, 0], [2**39] * 8, [[]], ["a"], {"a": None}, "9" * 5000]
TO_Q = "mid_block.attentions.0.transformer_blocks.0.attn2.to_q"
NAME_PARTS = ["lora_unet_", "lora_te_", "lora_te2_", "unet.", "text_encoder.", "base_model.model.", "diffusion_model."]
NAME_PARTS += [TO_Q, TO_Q.replace(".", "_"), "middle_block_1_", "input_blocks_", "output_blocks_", "to_k", "k_proj"]
NAME_PARTS += ["0_", "1_", "2_", "99_", "-1_", "²_", "9" * 30, ".", "_", "\n", "é", "op", "conv", "in_layers_2"]
NAME_ENDS = [(".lora_down.weight", ".lora_up.weight"), (".lora_A.weight", ".lora_B.weight")]

rounds = pytest.mark.parametrize("rounds", [100, pytest.param(20_000, marks=pytest.mark.slow)])


def changed_bytes(chance, data):
    data = bytearray(data)
    for _ in range(chance.choice([0, 1, 1, 2, 8])):
        start, length = chance.randrange(len(data) + 1), chance.choice([1, 1, 4, 40, 4000])
        other = chance.randrange(len(data) + 1)
        new = [b"", chance.randbytes(length), bytes(length), b"\xff" * length, data[other : other + length]]
        data[start : start + length] = chance.choice(new)
    return bytes(data)


def changed_json(chance, value):
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    copy, key = value.copy(), chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del copy[key]
    else:
        copy[key] = changed_json(chance, value[key])
    return copy


def chances(rounds):
    return map(random.Random, range(rounds))


def assert_explained(path):
    assert inspect_model(str(path)).findings[0].category in ("bad-model-file", "harmless")


def assert_baked_or_refused(model, path):
    assert_explained(path)
    try:
        category = with_lora(model, Lora(str(path))).notes[-1].category
    except KilnError as error:
        category = error.finding.category
    assert category in ("bad-model-file", "harmless")


@rounds
def test_safetensors_headers(tmp_path, rounds):
    shapes = {f"unet.{TO_Q}.lora_A.weight": [4, 64], f"unet.{TO_Q}.lora_B.weight": [64, 4], f"unet.{TO_Q}.alpha": []}
    path, model = write_header(tmp_path / "fuzz", shapes), find_as_stored("practice")[1]
    sound = json.JSONDecoder().raw_decode(path.read_bytes()[8:].decode())[0]
    settings = {"unet.lora_alpha": 8, "unet.alpha_pattern": {"to_q": 4}, "unet.rank_pattern": {"to_q": 4}}
    without_alpha = dict(list(sound.items())[:2])
    for chance in chances(rounds):
        peft = {"__metadata__": {"lora_adapter_metadata": json.dumps(changed_json(chance, settings))}}
        text = json.dumps(chance.choice([changed_json(chance, sound | peft), without_alpha | peft, sound])).encode()
        start = struct.pack("<Q", len(text)) + text
        path.write_bytes(chance.choice([start, changed_bytes(chance, start)]) + chance.randbytes(2000))
        assert_baked_or_refused(model, path)


@rounds
def test_lora_names(tmp_path, rounds):
    model = find_as_stored("practice")[1]
    for chance in chances(rounds):
        stem = "".join([chance.choice(NAME_PARTS[:7]), *chance.choices(NAME_PARTS[7:], k=chance.randint(1, 5))])
        (down, up), rank, side = chance.choice(NAME_ENDS), chance.choice([0, 4, 4]), chance.choice([32, 64, 768])
        path = write_header(tmp_path / "fuzz", {stem + down: [rank, side], stem + up: [side, rank]})
        assert_baked_or_refused(model, path)


@rounds
def test_pickles(tmp_path, rounds):
    import torch

    saved = {"state_dict": {"w": torch.zeros(4, 4).T, "b": torch.nn.Parameter(torch.zeros(4))}, "more": (1.5, {2})}
    torch.save(saved, zipped := io.BytesIO())
    torch.save(saved, old := io.BytesIO(), _use_new_zipfile_serialization=False)
    with zipfile.ZipFile(zipped) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    name, path = next(name for name in files if name.endswith("data.pkl")), tmp_path / "fuzz"
    instructions = list(pickle._Unpickler.dispatch)
    for chance in chances(rounds):
        if chance.random() < 0.4:
            path.write_bytes(changed_bytes(chance, chance.choice([zipped, old]).getvalue()))
        else:
            place, extra = chance.randrange(len(files[name])), bytes(chance.choices(instructions, k=2))
            program = chance.choice(
                [changed_bytes(chance, files[name]), files[name][:place] + extra + files[name][place:]]
            )
            write_zip(path, files | {name: program}, zipfile.ZIP_STORED)
        assert_explained(path)


@rounds
def test_logs(tmp_path, rounds):
    examples, path, watched = [rule.example for rule in all_rules()], tmp_path / "fuzz", OutputProgress()
    for chance in chances(rounds):
        text = "\n".join(chance.sample(examples, 3))
        log = changed_bytes(chance, text.encode(chance.choice(["utf-8", "utf-8", "utf-16", "utf-32"])))
        pack = chance.choice([bytes, bytes, gzip.compress, bz2.compress, lambda data: lzma.compress(data, preset=0)])
        path.write_bytes(changed_bytes(chance, pack(log)))
        try:
            assert open_file(path).findings[0].title
        except KilnError as error:
            assert error.finding.code in ("log-not-text", "log-damaged")  # noqa: PT017
        watched.latest(log, len(log))
        (masker := Masker(b"key")).study(text := log.decode(errors="replace") + "\npassword=hunter2x")
        assert "hunter2x" not in masker.mask(text)


@rounds
def test_bundles(tmp_path, rounds):
    files, path = members((SAMPLES / "bundle.zip").read_bytes()), tmp_path / "fuzz"
    files["job/journal.jsonl"] = "\n".join(files["job/journal.jsonl"].splitlines()[:30])
    for chance in chances(rounds):
        name = chance.choice([name for name in files if ".json" in name])
        records = files[name].splitlines() if name.endswith("l") else [files[name]]
        place = chance.randrange(len(records))
        records[place] = json.dumps(changed_json(chance, json.loads(records[place])))
        write_zip(path, files | {name: "\n".join(records)})
        if chance.random() < 0.3:
            path.write_bytes(changed_bytes(chance, path.read_bytes()))
        with contextlib.suppress(KilnError):
            if isinstance(bundle := open_file(path), Bundle):
                assert (report_html(bundle) + ticket_text(bundle)).encode(errors="replace")
                assert not any(row.differs for row in compare(bundle, bundle))


@rounds
def test_settings(tmp_path, monkeypatch, rounds):
    monkeypatch.setenv("SDKILN_HOME", str(tmp_path))
    sound = json.loads((SAMPLES / "home/settings.json").read_text())
    for chance in chances(rounds):
        SETTINGS.path.write_bytes(typed := changed_bytes(chance, json.dumps(changed_json(chance, sound)).encode()))
        before = read_settings()
        try:
            change_settings(geometry="new")
        except KilnError:
            assert SETTINGS.path.read_bytes() == typed
        else:
            assert vars(read_settings()) == vars(before) | {"geometry": "new"}
        take_problems()
