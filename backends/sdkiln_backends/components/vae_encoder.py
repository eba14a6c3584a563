"""The half of the VAE that turns a picture into latents, for img2img."""

import math
from typing import Any

from ..protocol.interface import TensorSpec, picture_axes, tensor
from ..protocol.model import Network
from ..protocol.spec import Tensors
from ._vae import VaeSpec


class VaeEncoder(VaeSpec):
    role = "vae_encoder"
    title = "VAE encoder"
    purpose = "encode-picture"
    feature = "img2img"
    log_pattern = r"vae_?enc"
    own_modules = ("encoder", "quant_conv")
    required_weight = "encoder.conv_out.weight"
    activation_copies = 5

    def inputs(self, network: Network) -> list[TensorSpec]:
        return [tensor("image", *picture_axes(3))]

    def outputs(self, network: Network) -> list[TensorSpec]:
        """Two outputs, so that the check does not measure the mean's error against the far larger log-variance."""
        axes = picture_axes(network.config.get("latent_channels", 4), network.pixels_per_latent)
        return [tensor("mean", *axes), tensor("logvar", *axes)]

    def forward(self, module: Any, network: Network, dtype: Any, inputs: Tensors) -> Tensors:
        moments = module.encoder(inputs["image"].to(dtype))
        mean, logvar = (module.quant_conv(moments) if module.quant_conv else moments).float().chunk(2, dim=1)
        return {"mean": mean, "logvar": logvar}

    def reference(self, module: Any, network: Network) -> tuple[Tensors, Tensors]:
        import torch

        assert network.size
        sides = (network.size.height, network.size.width)
        # Detail at every scale, with areas of full black and white, as a photograph has.
        layers = (
            torch.randn(network.batch, 3, *(max(2, side >> level) for side in sides)) * level for level in range(1, 8)
        )
        image = torch.stack([torch.nn.functional.interpolate(each, sides, mode="bilinear") for each in layers]).mean(0)
        image = (image / 2).clamp(-1, 1)
        mean, logvar = module.encode(image).latent_dist.parameters.chunk(2, dim=1)
        return {"image": image}, {"mean": mean, "logvar": logvar}

    def activation_values(self, network: Network) -> int:
        channels: int = network.config.get("block_out_channels", [0])[0]
        return channels * math.prod(network.latent_sides) * network.pixels_per_latent**2

    def forward_seconds(self, network: Network, parameters: int) -> float:
        return 5e-11 * parameters * network.batch * math.prod(network.latent_sides)


SPEC = VaeEncoder()
