"""PEFT's settings, against PEFT loading the same files."""

import json
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file

from sdkiln.models.inspection import inspect_model
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.model import LoraFile
from sdkiln_backends.protocol.records import from_json, to_json
from tests.models.test_lora import _in_scratch, assert_both_routes_give, baked  # noqa: F401
from tests.support.checkpoints import tiny_pipeline

TO_Q = "unet.mid_block.attentions.0.transformer_blocks.0.attn1.to_q"
# In an order that sorting would change, since the first match counts.
ALPHAS = {
    r"mid_block.*to_v": 40,
    r"^up_blocks\.0\.attentions\.[01]\..*attn2\.to_(q|v)": 1,
    r"^to_q": 99,  # anchored, so it matches nothing
    r"o_q": 77,  # only whole names match
    r"attn1.to_v": 3,
    r"^unet.*": 55,  # the file's prefix is no part of a path
}


def with_settings(path, **settings):
    tensors = {f"{TO_Q}.lora_A.weight": torch.ones(4, 32), f"{TO_Q}.lora_B.weight": torch.ones(32, 4)}
    save_file(tensors, path, {"lora_adapter_metadata": json.dumps({f"unet.{k}": v for k, v in settings.items()})})
    return path


@pytest.mark.filterwarnings("ignore:The following alpha_pattern keys")
def test_patterns_are_regular_expressions_and_a_missing_alpha_is_pefts_default(tmp_path, tiny_folders):
    ranks = {r"down_blocks.*to_[qv]": 2, r"conv\d": 6}
    config = LoraConfig(r=4, target_modules=["to_q", "to_v", "conv1"], rank_pattern=ranks, init_lora_weights=False)
    get_peft_model(tiny_pipeline("sd15").unet, config).save_pretrained(adapter := tmp_path / "adapter")
    settings = json.loads((adapter / "adapter_config.json").read_text()) | {"alpha_pattern": ALPHAS}
    del settings["lora_alpha"]
    (adapter / "adapter_config.json").write_text(json.dumps(settings))
    pipeline = tiny_pipeline("sd15")
    loaded = PeftModel.from_pretrained(pipeline.unet, adapter)
    tensors = {f"unet.{k}": v for k, v in get_peft_model_state_dict(loaded.base_model.model).items()}
    header = {"lora_adapter_metadata": json.dumps({f"unet.{key}": value for key, value in settings.items()})}
    save_file(tensors, single := tmp_path / "single.safetensors", header)
    pipeline.unet = loaded.merge_and_unload()
    for lora in (adapter, single):
        model = baked(tiny_folders["sd15"], (lora, 1))
        as_a_worker_gets_it = from_json(LoraFile, json.loads(json.dumps(to_json(model.loras[0]))))
        assert_both_routes_give(replace(model, loras=[as_a_worker_gets_it]), pipeline)


def test_a_pattern_that_would_keep_python_busy_for_years_is_just_matched(tmp_path, tiny_folders):
    lora = with_settings(tmp_path / "a.safetensors", lora_alpha=2, alpha_pattern={r"(.*)*(.+)+!": 9})
    pipeline = tiny_pipeline("sd15")
    pipeline.unet.get_submodule(TO_Q.removeprefix("unet.")).weight.data += 2
    assert_both_routes_give(baked(tiny_folders["sd15"], (lora, 1)), pipeline)


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"alpha_pattern": {"to_(q": 1}}, "lora-kind-unsupported", r"'to_\(q' is no regular expression"),
        ({"alpha_pattern": {"(?!mid).*": 1}}, "lora-kind-unsupported", "lookarounds"),
        ({"alpha_pattern": {"\ud800": 1}}, "lora-kind-unsupported", "cannot be matched"),
        ({"alpha_pattern": {"(a{1000}){1000}": 1}}, "lora-kind-unsupported", "cannot be matched"),
        ({"alpha_pattern": {"a" * 501: 1}}, "model-over-limit", "500 characters"),
        ({"alpha_pattern": {f"a{n}": 1 for n in range(2001)}}, "model-over-limit", "2,000 patterns"),
        ({"alpha_pattern": ["to_q"]}, "lora-damaged", "cannot be read"),
        ({"alpha_pattern": {"to_q": "8"}}, "lora-damaged", "cannot be read"),
        ({"init_lora_weights": "pissa_niter_4"}, "lora-kind-unsupported", "pissa_niter_4"),
        ({"init_lora_weights": "OLoRA"}, "lora-kind-unsupported", "checkpoint's own weights"),
        ({"init_lora_weights": "loftq"}, "lora-kind-unsupported", "loftq"),
        ({"layer_replication": [[0, 2], [1, 3]]}, "lora-kind-unsupported", "layer_replication"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(tmp_path, tiny_folders, settings, code, words):
    lora = with_settings(tmp_path / "a.safetensors", **settings)
    with pytest.raises(KilnError, match=words) as refusal:
        baked(tiny_folders["sd15"], (lora, 1))
    assert refusal.value.finding.code == code == inspect_model(str(lora)).findings[0].code


@pytest.mark.filterwarnings("ignore:PiSSA changes")
def test_pissa_is_taken_once_peft_has_converted_it_as_we_advise(tmp_path, tiny_folders):
    pipeline = tiny_pipeline("sd15")
    adapted = get_peft_model(pipeline.unet, LoraConfig(r=2, target_modules=["to_q"], init_lora_weights="pissa"))
    adapted.save_pretrained(raw := tmp_path / "raw")
    adapted.peft_config["default"].init_lora_weights = True
    adapted.save_pretrained(tmp_path / "initial")
    adapted.peft_config["default"].init_lora_weights = "pissa"
    for name, weight in adapted.named_parameters():
        if "lora_B" in name:
            weight.data += 0.1
    adapted.save_pretrained(tmp_path / "plain", path_initial_model_for_weight_conversion=str(tmp_path / "initial"))
    pipeline.unet = adapted.merge_and_unload()
    with pytest.raises(KilnError, match="path_initial_model_for_weight_conversion"):
        baked(tiny_folders["sd15"], (raw, 1))
    assert_both_routes_give(baked(tiny_folders["sd15"], (tmp_path / "plain", 1)), pipeline)
