"""The code that the VAE's encoder and decoder share."""

import re
from typing import Any

from ..protocol.model import Family, Network, Weights
from ..protocol.spec import ComponentSpec
from ._names import renamed, under

_INNER_NAMES = {
    "mid.block_1.": "mid_block.resnets.0.",
    "mid.block_2.": "mid_block.resnets.1.",
    "mid.attn_1.norm.": "mid_block.attentions.0.group_norm.",
    "mid.attn_1.proj_out.": "mid_block.attentions.0.to_out.0.",
    **{f"mid.attn_1.{part}.": f"mid_block.attentions.0.to_{part}." for part in "qkv"},
    "mid.attn_1.": "mid_block.attentions.0.",  # some converters left diffusers' own names here
    "norm_out.": "conv_norm_out.",
}
_LEVEL_NAMES = {"block.": "resnets.", "upsample.": "upsamplers.0.", "downsample.": "downsamplers.0."}
_OLD_ATTENTION_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
_OLD_ATTENTION = re.compile(rf"(?<=attentions\.0\.)({'|'.join(_OLD_ATTENTION_NAMES)})(?=\.)")


class VaeSpec(ComponentSpec):
    varies = ("height", "width")
    folder = "vae"
    library_class = ("diffusers", "AutoencoderKL")
    config_without_effect = (
        *("sample_size", "force_upcast"),
        *("scaling_factor", "shift_factor", "latents_mean", "latents_std"),  # applied outside the engine
    )
    precision_option = "vae_precision"
    overflow_margin = 8  # its activations swing widely with the picture, and only one is measured
    own_modules: tuple[str, ...]  # the children of AutoencoderKL that belong to this half

    def make_module(self, network: Network) -> Any:
        from diffusers import AutoencoderKL

        vae = AutoencoderKL.from_config(network.config)
        for name in dict(vae.named_children()).keys() - self.own_modules:
            setattr(vae, name, None)
        return vae

    def weights_in_folder(self, tensors: Weights) -> Weights:
        return {
            _OLD_ATTENTION.sub(lambda found: _OLD_ATTENTION_NAMES[found[0]], name): tensor
            for name, tensor in tensors.items()
            if name.partition(".")[0] in self.own_modules
        }

    def weights_in_checkpoint(self, tensors: Weights, family: Family) -> Weights:
        """Picks this half's tensors from a checkpoint or a lone VAE, under Stability's names or diffusers'."""
        vae = under("first_stage_model.", tensors) or under("vae.", tensors) or tensors
        levels = len({name.split(".")[2] for name in vae if name.startswith("decoder.up.")})
        return self.weights_in_folder({_diffusers_name(name, levels): tensor for name, tensor in vae.items()})

    def known_overflow(self, network: Network) -> str | None:
        if network.family == "sdxl" and network.config.get("force_upcast", True):
            return "SDXL's VAE overflows in fp16."
        return None


def _diffusers_name(name: str, levels: int) -> str:
    half, _, rest = name.partition(".")
    if found := re.fullmatch(r"(up|down)\.(\d)\.(.+)", rest):
        level = levels - 1 - int(found[2]) if found[1] == "up" else found[2]  # Stability counts the way up backwards
        inner = renamed(found[3], _LEVEL_NAMES).replace("nin_shortcut", "conv_shortcut")
        return f"{half}.{found[1]}_blocks.{level}.{inner}"
    return f"{half}.{renamed(rest, _INNER_NAMES)}"
