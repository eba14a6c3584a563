"""The usual route to ONNX: `usual_route.py convert FILE CONFIG FOLDER`, then `usual_route.py export FOLDER OUT`.

The second is `optimum-cli export onnx`, called as a function because only there can its validation be turned off.
"""

import json
import sys
from pathlib import Path

import diffusers
import torch

_SMALLEST = 8  # it runs each part once to trace it, and fp16 is slow on a CPU


def convert(file: str, config: str, folder: str) -> None:
    """Converts the single file to a diffusers folder, which is all that optimum reads."""
    kind = getattr(diffusers, json.loads(Path(config, "model_index.json").read_text())["_class_name"])
    pipeline = kind.from_single_file(file, config=config, local_files_only=True, torch_dtype=torch.float16)
    pipeline.unet.register_to_config(sample_size=_SMALLEST)  # the exporter takes its examples' sizes from here
    pipeline.vae.register_to_config(sample_size=8 * _SMALLEST)
    pipeline.save_pretrained(folder)


def export(folder: str, out: str) -> None:
    from optimum.exporters.onnx import main_export

    smallest = {"batch_size": 1, "height": _SMALLEST, "width": _SMALLEST}
    main_export(folder, out, task="text-to-image", dtype="fp16", do_validation=False, no_post_process=True, **smallest)


if __name__ == "__main__":
    (convert if sys.argv[1] == "convert" else export)(*sys.argv[2:])
