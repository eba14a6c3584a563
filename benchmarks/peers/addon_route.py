"""The add-ons' route to ONNX: `addon_route.py FILE CONFIG WIDTHxHEIGHT OUT`. It exports each part, loaded."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import torch


class Part(torch.nn.Module):
    def __init__(self, inner: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(self.inner, *inputs)


def main(file: str, config: str, size: str, out: str) -> None:
    kind = getattr(diffusers, json.loads(Path(config, "model_index.json").read_text())["_class_name"])
    pipeline = kind.from_single_file(file, config=config, local_files_only=True, torch_dtype=torch.float16)
    width, height = (int(side) // 8 for side in size.split("x"))
    tokens, is_xl = torch.zeros(1, 77, dtype=torch.int32), hasattr(pipeline, "text_encoder_2")
    context = torch.zeros(2, 77, pipeline.unet.config.cross_attention_dim).half()
    unet_inputs = [torch.zeros(2, 4, height, width).half(), torch.ones(2), context]
    if is_xl:
        unet_inputs += [torch.zeros(2, 1280), torch.zeros(2, 6)]

    def encode(model: Any, tokens: torch.Tensor) -> Any:
        result = model(tokens, output_hidden_states=True)
        return (result.hidden_states[-2], result[0]) if is_xl else result[0]

    def denoise(model: Any, *inputs: torch.Tensor) -> Any:
        added = dict(zip(("text_embeds", "time_ids"), inputs[3:], strict=False))
        return model(*inputs[:3], added_cond_kwargs=added).sample

    parts: dict[str, tuple[Any, Callable[..., Any], list[torch.Tensor]]] = {}
    parts["text_encoder"] = (pipeline.text_encoder, encode, [tokens])
    if is_xl:
        parts["text_encoder_2"] = (pipeline.text_encoder_2, encode, [tokens])
    parts["unet"] = (pipeline.unet, denoise, unet_inputs)
    parts["vae_decoder"] = (
        pipeline.vae.float(),
        lambda vae, x: vae.decode(x).sample,
        [torch.zeros(1, 4, height, width)],
    )
    for name, (module, call, inputs) in parts.items():
        Path(out, name).mkdir(parents=True)
        path = Path(out, name, "model.onnx")
        torch.onnx.export(Part(module, call).eval(), tuple(inputs), path, opset_version=20, external_data=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
