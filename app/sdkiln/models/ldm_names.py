"""From the tensor names of a single-file checkpoint to those of diffusers and transformers.

Nothing is read or copied: a split is a shorter run of bytes, and a transpose is a flag.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from sdkiln_backends.protocol.model import Family, Role, Weights

UNET_PREFIX = "model.diffusion_model."
GUIDANCE_LAYER = "time_embedding.cond_proj.weight"
_VAE_PREFIX = "first_stage_model."
_CLIP_PREFIXES = {"sd15": "cond_stage_model.transformer.", "sdxl": "conditioner.embedders.0.transformer."}
_OPEN_CLIP_PREFIX = "conditioner.embedders.1.model."
_BLOCKS_PER_LEVEL = 3  # two layers and a resampler going down, three layers going up

_UNET_ENDS = {
    "time_embed.0.": "time_embedding.linear_1.",
    "time_embed.2.": "time_embedding.linear_2.",
    "label_emb.0.0.": "add_embedding.linear_1.",
    "label_emb.0.2.": "add_embedding.linear_2.",
    "input_blocks.0.0.": "conv_in.",
    "out.0.": "conv_norm_out.",
    "out.2.": "conv_out.",
}
_RESNET = {
    "in_layers.0.": "norm1.",
    "in_layers.2.": "conv1.",
    "emb_layers.1.": "time_emb_proj.",
    "out_layers.0.": "norm2.",
    "out_layers.3.": "conv2.",
    "skip_connection.": "conv_shortcut.",
}
_VAE_MIDDLE = {
    "decoder.mid.block_1.": "decoder.mid_block.resnets.0.",
    "decoder.mid.block_2.": "decoder.mid_block.resnets.1.",
    "decoder.mid.attn_1.norm.": "decoder.mid_block.attentions.0.group_norm.",
    "decoder.mid.attn_1.proj_out.": "decoder.mid_block.attentions.0.to_out.0.",
    **{f"decoder.mid.attn_1.{part}.": f"decoder.mid_block.attentions.0.to_{part}." for part in "qkv"},
    "decoder.mid.attn_1.": "decoder.mid_block.attentions.0.",  # some converters left diffusers' own names here
    "decoder.norm_out.": "decoder.conv_norm_out.",
}
_OPEN_CLIP_ENDS = {
    "token_embedding.": "text_model.embeddings.token_embedding.",
    "positional_embedding": "text_model.embeddings.position_embedding.weight",
    "ln_final.": "text_model.final_layer_norm.",
}
_OPEN_CLIP_LAYER = {
    "ln_1.": "layer_norm1.",
    "ln_2.": "layer_norm2.",
    "mlp.c_fc.": "mlp.fc1.",
    "mlp.c_proj.": "mlp.fc2.",
    "attn.": "self_attn.",
}
_OLD_VAE_ATTENTION = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}


def split_checkpoint(tensors: Weights, family: Family) -> dict[Role, Weights]:
    parts: dict[Role, Weights] = {"text_encoder": clip_weights(_under(_CLIP_PREFIXES[family], tensors))}
    if family == "sdxl":
        parts["text_encoder_2"] = _open_clip_weights(_under(_OPEN_CLIP_PREFIX, tensors))
    parts["unet"] = _under(UNET_PREFIX, tensors, unet_name)
    parts["vae_decoder"] = any_decoder_weights(_under(_VAE_PREFIX, tensors) or _under("vae.", tensors))
    return parts


def clip_weights(tensors: Weights) -> Weights:
    """With the prefix that the oldest checkpoints, and the newest transformers, leave out."""
    return {
        name if name.startswith(("text_model.", "text_projection.")) else f"text_model.{name}": tensor
        for name, tensor in tensors.items()
        if not name.endswith("position_ids")
    }


def decoder_weights(vae: Weights) -> Weights:
    """Without the encoder, and with diffusers' old attention names brought up to date."""
    old_name = re.compile(rf"(?<=attentions\.0\.)({'|'.join(_OLD_VAE_ATTENTION)})(?=\.)")
    return {
        old_name.sub(lambda found: _OLD_VAE_ATTENTION[found[0]], name): tensor
        for name, tensor in vae.items()
        if name.startswith(("decoder.", "post_quant_conv."))
    }


def any_decoder_weights(tensors: Weights) -> Weights:
    """From a VAE under Stability's names or diffusers', on its own or inside a checkpoint."""
    vae = _under(_VAE_PREFIX, tensors) or _under("vae.", tensors) or tensors
    levels = len({name.split(".")[2] for name in vae if name.startswith("decoder.up.")})
    return decoder_weights({_vae_name(name, levels): tensor for name, tensor in vae.items()})


def _under(prefix: str, tensors: Weights, rename: Callable[[str], str] = str) -> Weights:
    return {rename(name.removeprefix(prefix)): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _renamed(name: str, prefixes: dict[str, str]) -> str:
    return next((new + name.removeprefix(old) for old, new in prefixes.items() if name.startswith(old)), name)


def unet_name(name: str, blocks_per_level: int = _BLOCKS_PER_LEVEL) -> str:
    if name.endswith("cond_proj.weight"):  # Stability's UNet has no such layer, so converters name it freely
        return GUIDANCE_LAYER
    found = re.fullmatch(r"(?:(input|output)_blocks\.(\d\d?)|middle_block)\.(\d)\.(.+)", name)
    if not found or name.startswith("input_blocks.0."):
        return _renamed(name, _UNET_ENDS)
    side, number, slot, rest = found.groups()
    if side is None:
        block, layer = "mid_block", int(slot) // 2
    else:
        level, layer = divmod(int(number) - (side == "input"), blocks_per_level)
        block = f"{'down' if side == 'input' else 'up'}_blocks.{level}"
    if rest.startswith("op."):
        return f"{block}.downsamplers.0.conv.{rest.removeprefix('op.')}"
    if rest.startswith("conv."):
        return f"{block}.upsamplers.0.{rest}"
    if rest.startswith(tuple(_RESNET)):
        return f"{block}.resnets.{layer}.{_renamed(rest, _RESNET)}"
    return f"{block}.attentions.{layer}.{rest}"


def _vae_name(name: str, levels: int) -> str:
    if found := re.fullmatch(r"decoder\.up\.(\d)\.(.+)", name):
        rest = _renamed(found[2], {"block.": "resnets.", "upsample.": "upsamplers.0."})
        return f"decoder.up_blocks.{levels - 1 - int(found[1])}.{rest.replace('nin_shortcut', 'conv_shortcut')}"
    return _renamed(name, _VAE_MIDDLE)


def _open_clip_weights(tensors: Weights) -> Weights:
    weights: Weights = {}
    for name, tensor in tensors.items():
        found = re.fullmatch(r"transformer\.resblocks\.(\d+)\.(.+)", name)
        if name == "text_projection":  # a bare matrix, applied from the right
            weights["text_projection.weight"] = replace(tensor, transposed=True)
        elif not found:
            weights[_renamed(name, _OPEN_CLIP_ENDS)] = tensor
        elif found[2].startswith("attn.in_proj_") and tensor.shape:
            length, shape = tensor.length // 3, (tensor.shape[0] // 3, *tensor.shape[1:])
            for index, part in enumerate("qkv"):
                key = f"text_model.encoder.layers.{found[1]}.self_attn.{part}_proj.{found[2].rpartition('_')[2]}"
                weights[key] = replace(tensor, offset=tensor.offset + index * length, length=length, shape=shape)
        else:
            weights[f"text_model.encoder.layers.{found[1]}.{_renamed(found[2], _OPEN_CLIP_LAYER)}"] = tensor
    return weights
