"""Single-file checkpoints with the published names and every UNet and VAE layer, narrowed until they build in seconds.

The widths by which a family is recognised stay as they are.
"""

import json
import math
import re
import shutil
import zlib

import diffusers
import torch

from sdkiln_resources import ARCHITECTURES, PRACTICE_MODEL
from tests.support.app import ROOT
from tests.support.checkpoints import edit_json, real_layout

TEXT_LAYERS = 3
_UNET_DIVISOR, _VAE_DIVISOR, _MLP_WIDTH = 20, 16, 32
_TOKENIZER = json.loads((PRACTICE_MODEL / "tokenizer" / "tokenizer.json").read_text("utf-8"))["model"]
_PIPELINES = {"sd15": diffusers.StableDiffusionPipeline, "sdxl": diffusers.StableDiffusionXLPipeline}


def narrow_configs(folder):
    shutil.copytree(ARCHITECTURES, folder)
    (vocabulary := folder / "vocabulary").mkdir()
    (vocabulary / "vocab.json").write_text(json.dumps(_TOKENIZER["vocab"]))
    merges = "".join(f"{first} {second}\n" for first, second in _TOKENIZER["merges"])
    (vocabulary / "merges.txt").write_text(f"#version: 0.2\n{merges}", "utf-8")
    for tokenizer in folder.glob("*/tokenizer*"):
        shutil.copytree(vocabulary, tokenizer, dirs_exist_ok=True)
    for part, divisor in (("unet", _UNET_DIVISOR), ("vae", _VAE_DIVISOR)):
        for path in folder.glob(f"*/{part}/config.json"):
            widths = [width // divisor for width in json.loads(path.read_text())["block_out_channels"]]
            edit_json(path, block_out_channels=widths, norm_num_groups=4)
    edit_json(folder / "sdxl/unet/config.json", attention_head_dim=[1, 2, 4])
    text = {"num_hidden_layers": TEXT_LAYERS, "intermediate_size": _MLP_WIDTH, "vocab_size": len(_TOKENIZER["vocab"])}
    start, end = (_TOKENIZER["vocab"][f"<|{name}oftext|>"] for name in ("start", "end"))
    for path in folder.glob("*/text_encoder*/config.json"):
        edit_json(path, **text, bos_token_id=start, eos_token_id=end, pad_token_id=None)
    return folder


def narrow_app(app, configs):
    return app.with_variables(PYTHONPATH=str(ROOT / "tests/support/narrow"), SDKILN_TEST_NARROW=str(configs))


def narrow_tensors(family, dtype=torch.float16, ema=False):
    """Each is seeded by its name, so an EMA copy differs from the weight that it copies."""
    tensors = {}
    for name, shape in real_layout(family, without=["scheduler", *([] if ema else ["ema"])]).items():
        layer = re.search(r"(?:encoder\.layers|resblocks)\.(\d+)", name)
        if name.endswith("position_ids"):
            tensors[name] = torch.arange(77)[None]
        elif not layer or int(layer[1]) < TEXT_LAYERS:
            tensors[name] = _seeded(name, [_narrowed(name, side) for side in shape]).to(dtype)
    return tensors


def under_old_names(family, tensors):
    old = dict(zip(real_layout(family), real_layout(family, name_column="also_named"), strict=True))
    return {old[name]: tensor for name, tensor in tensors.items()}


def diffusers_pipeline(family, path, configs):
    options = {"config": str(configs / family), "local_files_only": True, "dtype": torch.float32}
    pipeline = _PIPELINES[family].from_single_file(str(path), **options)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def _narrowed(name, side):
    if name.startswith("model"):
        return side if side % 320 else side // _UNET_DIVISOR
    if name.startswith("first_stage"):
        return side if side < 128 else side // _VAE_DIVISOR
    return {3072: _MLP_WIDTH, 5120: _MLP_WIDTH, 49408: len(_TOKENIZER["vocab"])}.get(side, side)


def _seeded(name, shape):
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    if len(shape) > 1:
        return noise / math.sqrt(math.prod(shape[1:]))
    return 0.05 * noise + name.endswith("weight")
