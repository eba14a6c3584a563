"""diffusers' and transformers' own classes, built from a config with no weights."""

import itertools
import math
import warnings
from typing import Any

import torch

from ..protocol.events import Progress
from ..protocol.findings import failure
from ..protocol.model import EMBEDDED_GUIDANCE, Network


def empty_module(network: Network) -> Any:
    """On torch's `meta` device. Each library is imported only for the parts that need it, which saves seconds."""
    try:
        with torch.device("meta"), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            module = _text_encoder(network) if network.role.startswith("text") else _diffusers_module(network)
    except (ValueError, TypeError, KeyError, NotImplementedError) as error:
        raise failure(
            "model-config-unusable",
            "bad-model-file",
            f"The config of the model's {network.title} cannot be used",
            f"{type(error).__name__}: {error}",
            "Download the model's folder again, or undo any edits to its config.json.",
        ) from error
    return module.eval().requires_grad_(False)


def weight_name(network: Network, parameter: str) -> str:
    """The name of a module's parameter in `Weights`, where CLIP's always carry transformers' stored prefix."""
    if network.role.startswith("text") and not parameter.startswith(("text_model.", "text_projection.")):
        return f"text_model.{parameter}"
    return parameter


def layers_of(module: Any) -> list[Any]:
    return [layer for layer in module.modules() if next(layer.parameters(recurse=False), None) is not None]


def report_layers(module: Any, progress: Progress, label: str) -> None:
    """Reports progress as a forward pass goes through the module's layers."""
    layers, passed = layers_of(module), itertools.count(1)
    for layer in layers:
        layer.register_forward_hook(lambda *_: progress(min(1, next(passed) / len(layers)), label))


def _diffusers_module(network: Network) -> Any:
    if network.role == "unet":
        from diffusers import UNet2DConditionModel

        unet = UNet2DConditionModel.from_config(network.config)
        if unet.config.time_cond_proj_dim:  # with its guidance fixed, an LCM has the inputs of any other UNet
            unet.time_embedding.register_forward_pre_hook(_embed_guidance)
            unet.register_to_config(time_cond_proj_dim=None)
        return unet
    from diffusers import AutoencoderKL

    vae = AutoencoderKL.from_config(network.config)
    vae.encoder = vae.quant_conv = None  # txt2img never encodes
    return vae


def _embed_guidance(embedding: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    times, half = inputs[0], embedding.cond_proj.in_features // 2
    steps = torch.arange(half, dtype=torch.float32, device=times.device)
    angles = 1000 * (EMBEDDED_GUIDANCE - 1) * torch.exp(steps * (-math.log(10_000) / (half - 1)))
    return times, torch.cat([angles.sin(), angles.cos()])[None].to(times.dtype)


def _text_encoder(network: Network) -> Any:
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection

    config = CLIPTextConfig(**network.config, attn_implementation="eager")
    if network.role == "text_encoder_2":
        return CLIPTextModelWithProjection(config)
    if network.family == "sd15":
        return CLIPTextModel(config)
    # SDXL reads this encoder's last layer but one, and some files leave the rest out.
    config.num_hidden_layers -= 1
    encoder = CLIPTextModel(config)
    encoder.final_layer_norm = torch.nn.Identity()
    return encoder
