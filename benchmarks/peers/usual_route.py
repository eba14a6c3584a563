"""The usual route to ONNX: `usual_route.py convert FILE CONFIG FOLDER`, then `usual_route.py export FOLDER OUT`.

The second is `optimum-cli export onnx`, called as a function because only there can its validation be turned off.
"""

import sys

import torch


def convert(file: str, config: str, folder: str) -> None:
    """optimum reads only diffusers' folders."""
    import json
    from pathlib import Path

    import diffusers

    kind = getattr(diffusers, json.loads(Path(config, "model_index.json").read_text())["_class_name"])
    kind.from_single_file(file, config=config, local_files_only=True, torch_dtype=torch.float16).save_pretrained(folder)


def export(folder: str, out: str) -> None:
    from optimum.exporters.onnx import main_export

    # It runs each part once to trace it, so the example is the smallest that there is.
    smallest = {"batch_size": 1, "height": 8, "width": 8}
    main_export(folder, out, task="text-to-image", dtype="fp16", do_validation=False, no_post_process=True, **smallest)


if __name__ == "__main__":
    (convert if sys.argv[1] == "convert" else export)(*sys.argv[2:])
