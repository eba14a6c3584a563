"""The tensors that each component takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass

from .model import Network
from .shapes import PROMPT_TOKENS, Shape


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    shape: tuple[int, ...]


def interface_of(network: Network) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The inputs and the outputs, at the favourite shape. What a config leaves out is as in its class."""
    config = network.config

    def tensor(name: str, *shape: int, dtype: str = "float32") -> TensorSpec:
        return TensorSpec(name, dtype, (network.batch, *shape))

    if network.size is None:
        outputs = [tensor("hidden", PROMPT_TOKENS, config.get("hidden_size", 512))]
        outputs += [tensor("pooled", config.get("projection_dim", 512))] * (network.role == "text_encoder_2")
        return [tensor("tokens", PROMPT_TOKENS, dtype="int32")], outputs
    if network.role == "vae_decoder":
        image = tensor("image", 3, network.size.height, network.size.width)
        return [tensor("latent", config.get("latent_channels", 4), *network.latent_sides)], [image]
    inputs = [
        tensor("x", 4, *network.latent_sides),
        tensor("timesteps"),
        tensor("context", network.profile.opt.tokens or PROMPT_TOKENS, config.get("cross_attention_dim", 1280)),
    ]
    if network.family == "sdxl":
        inputs.append(tensor("y", config["projection_class_embeddings_input_dim"]))
    return inputs, [tensor("h", 4, *network.latent_sides)]


def reshaped(specs: Sequence[TensorSpec], known: Shape, wanted: Shape) -> list[TensorSpec]:
    """Tensors that are given at the shape `known`, at another."""

    def sides(spec: TensorSpec) -> tuple[int, ...]:
        rest = list(spec.shape[1:])
        if len(rest) == 3 and known.size and wanted.size:
            rest[1] = rest[1] * wanted.size.height // known.size.height
            rest[2] = rest[2] * wanted.size.width // known.size.width
        elif spec.name == "context":
            rest[0] = wanted.tokens or rest[0]
        return wanted.batch, *rest

    return [TensorSpec(spec.name, spec.dtype, sides(spec)) for spec in specs]
