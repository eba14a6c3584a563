"""The half of the VAE that turns latents into a picture."""

import math
from typing import Any

from ..protocol.interface import TensorSpec, picture_axes, tensor
from ..protocol.model import Network
from ..protocol.spec import Tensors
from ._vae import VaeSpec


class VaeDecoder(VaeSpec):
    role = "vae_decoder"
    title = "VAE decoder"
    purpose = "decode"
    log_pattern = r"vae_?dec"
    own_modules = ("post_quant_conv", "decoder")
    required_weight = "decoder.conv_out.weight"
    activation_copies = 3.65

    def inputs(self, network: Network) -> list[TensorSpec]:
        return [tensor("latent", *picture_axes(network.config.get("latent_channels", 4), network.pixels_per_latent))]

    def outputs(self, network: Network) -> list[TensorSpec]:
        return [tensor("image", *picture_axes(3))]

    def forward(self, module: Any, network: Network, dtype: Any, inputs: Tensors) -> Tensors:
        return {"image": module.decode(inputs["latent"].to(dtype)).sample.float()}

    def reference(self, module: Any, network: Network) -> tuple[Tensors, Tensors]:
        import torch

        config = module.config
        latent = torch.randn(network.batch, config.latent_channels, *network.latent_sides) / config.scaling_factor
        return {"latent": latent}, {"image": module.decode(latent).sample}

    def activation_values(self, network: Network) -> int:
        channels: int = network.config.get("block_out_channels", [0])[:2][-1]
        return channels * math.prod(network.latent_sides) * network.pixels_per_latent**2

    def forward_seconds(self, network: Network, parameters: int) -> float:
        return 7e-11 * parameters * network.batch * math.prod(network.latent_sides)


SPEC = VaeDecoder()
