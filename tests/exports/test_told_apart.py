"""What makes two exports, or two engines, differ shows in their names and their keys."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

from sdkiln.build.options import ExportOptions
from sdkiln.build.plan import plan_export
from sdkiln.build.precision import choose_precision
from sdkiln.build.tasks import EnginePlan, Tasks
from sdkiln.exports.placement import export_name
from sdkiln.models.adjustments import Adjustments, Lora
from sdkiln_backends.pipelines.reference import record_reference
from sdkiln_backends.protocol.host import Host
from sdkiln_backends.protocol.manifest import BakedLora, read_manifest
from sdkiln_backends.protocol.model import FP16_LIMIT
from sdkiln_backends.protocol.records import write_record
from sdkiln_backends.protocol.steps import RecordReference
from tests.library.conftest import user_home  # noqa: F401
from tests.library.test_damaged_files import home, run  # noqa: F401
from tests.support.checkpoints import UNET_FILE, altered_practice_model

RTX = {"tensorrt-rtx": "1.7.1.116", "tensorrt-rtx-cu13": "1.7.1.116"}
HOST = Host("Linux", packages=RTX, driver="580.65")
OPTIONS = ExportOptions("tensorrt-rtx:sm_89", sizes=["128x192"])
STRENGTHS = (0.5, 0.55, -0.5)


def test_three_strengths_of_a_lora_are_three_names_jobs_and_library_rows(demo, run, tmp_path):  # noqa: F811
    _, model = plan_export("practice", OPTIONS, HOST)
    layer = "mid_block.attentions.0.transformer_blocks.0.attn1.to_q"
    width = model.parts["unet"].weights[f"{layer}.weight"].shape[0]
    tensors = {f"unet.{layer}.lora_A.weight": torch.ones(1, width), f"unet.{layer}.lora_B.weight": torch.ones(width, 1)}
    save_file(tensors, lora := tmp_path / "ink.safetensors")
    for strength in STRENGTHS:
        options = replace(OPTIONS, adjustments=Adjustments([Lora(str(lora), strength)]))
        plan, model = plan_export("practice", options, HOST)
        assert (f"-ink@{strength}-" in plan.destination.folder.name, f" ink at {strength} " in plan.title) == (
            True,
            True,
        )
        export = shutil.copytree(demo.export, plan.destination.folder)
        write_record(export / "manifest.json", replace(read_manifest(export), model=model.facts))
        assert run("show", export).json["changes"] == [f"ink at {strength}"]
    assert sorted(each["changes"] for each in run("library").json["exports"]) == [
        [f"ink at {s}"] for s in sorted(STRENGTHS)
    ]
    assert len(run("library", "0.55").json["exports"]) == 1


def test_long_names_are_cut_but_never_a_strength():
    plan, model = plan_export("practice", OPTIONS, HOST)
    loras = [BakedLora("a very long name " * 9, 1, {})] * 2
    facts = (replace(model.facts, loras=[*loras, replace(loras[0], strength=each)]) for each in STRENGTHS)
    names = {export_name(each, plan.recipe, plan.target) for each in facts}
    assert (len(names), max(map(len, names)) < 100) == (3, True)


def test_an_engines_key_follows_the_cuda_build_and_the_driver():
    def key(host):
        tasks = Tasks(*plan_export("practice", OPTIONS, host))
        return tasks.engine(EnginePlan(tasks.networks[0], "fp16")).key

    cuda_12 = {name.replace("cu13", "cu12"): version for name, version in RTX.items()}
    hosts = [HOST, replace(HOST, packages=cuda_12), replace(HOST, driver="590.44"), replace(HOST, driver=None)]
    assert len(set(map(key, hosts))) == len(hosts)
    assert key(replace(HOST, packages=RTX | {"rich": "1"})) == key(HOST)


@pytest.mark.parametrize(("bias", "precision"), [(0, "fp16"), (500, "fp32")])
def test_attention_scores_beyond_fp16_are_seen_although_no_layer_gives_them(tmp_path, monkeypatch, bias, precision):
    def sharpen(tensors):
        block = "mid_block.attentions.0.transformer_blocks.0"
        for name in ("to_q", "to_k") if bias else ():
            tensors[f"{block}.attn1.{name}.weight"][:] = bias / len(tensors[f"{block}.norm1.bias"])
            tensors[f"{block}.norm1.bias"][:] = 1

    monkeypatch.chdir(tmp_path)
    plan, model = plan_export(str(altered_practice_model(tmp_path / "m", UNET_FILE, sharpen)), OPTIONS, HOST)
    network = next(each for each in Tasks(plan, model).networks if each.role == "unet").favourite
    request = RecordReference(network, model.parts["unet"].weights, [])
    peak = record_reference(request, SimpleNamespace(progress=lambda *_: None)).peak_activation
    assert (peak > FP16_LIMIT, choose_precision(plan.recipe, network, peak)[0]) == (bool(bias), precision)
