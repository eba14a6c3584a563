"""The tensors that each component takes and gives, for backends that have no graph to read them from."""

from .manifest import TensorSpec
from .model import PROMPT_TOKENS, Network


def interface_of(network: Network) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """The inputs and the outputs. What a config leaves out is as in its class."""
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
        tensor("context", PROMPT_TOKENS, config.get("cross_attention_dim", 1280)),
    ]
    if network.family == "sdxl":
        inputs.append(tensor("y", config["projection_class_embeddings_input_dim"]))
    return inputs, [tensor("h", 4, *network.latent_sides)]
