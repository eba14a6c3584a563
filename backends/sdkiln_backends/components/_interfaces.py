"""The inputs and outputs that every engine has, wrapped around the libraries' modules.

They are float32 and int32 whatever the precision inside, so callers never convert, and timesteps keep
their fractions. The UNet's are the ones that ComfyUI calls.
"""

from typing import Any

import torch
from torch import Tensor

from ..protocol.model import Network
from ..protocol.shapes import PROMPT_TOKENS


class Interface(torch.nn.Module):
    outputs: tuple[str, ...]

    def __init__(self, network: Network, inner: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype
        self.inner: Any = torch.nn.Module.to(inner, dtype)


class TextEncoder(Interface):
    outputs: tuple[str, ...] = ("hidden",)

    def forward(self, tokens: Tensor) -> tuple[Tensor, ...]:
        _, last = self.encode(self.inner, tokens)
        return (last.float(),)

    def encode(self, model: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The last hidden state but one, and the normalised last one.

        The model's own forward reads a buffer that is in no file, and picks its mask by looking at values.
        """
        positions = torch.arange(PROMPT_TOKENS, device=tokens.device)
        hidden = previous = model.embeddings(input_ids=tokens, position_ids=positions[None])
        # Half the lowest value, so that adding a negative score cannot overflow.
        blocked = torch.finfo(torch.float16).min / 2
        causal_mask = ((positions[None] > positions[:, None]).float() * blocked).to(self.dtype)[None, None]
        for layer in model.encoder.layers:
            previous, hidden = hidden, layer(hidden, causal_mask)
        return previous, model.final_layer_norm(hidden)


class PoolingTextEncoder(TextEncoder):
    outputs = ("hidden", "pooled")

    def forward(self, tokens: Tensor) -> tuple[Tensor, ...]:
        hidden, last = self.encode(self.inner.text_model, tokens)
        end_token = self.inner.config.eos_token_id
        # Old configs give 2 for the end token, which transformers takes to mean "the highest id".
        ends = (tokens if end_token == 2 else tokens == end_token).float().argmax(dim=-1)
        pooled = last.gather(1, ends[:, None, None].expand(-1, 1, last.shape[-1]))[:, 0]
        return hidden.float(), self.inner.text_projection(pooled).float()


class UNet(Interface):
    outputs = ("h",)

    def __init__(self, network: Network, inner: Any, dtype: torch.dtype) -> None:
        super().__init__(network, inner, dtype)
        if network.family == "sdxl":  # `y` arrives with the sizes already embedded
            inner.get_aug_embed = lambda added_cond_kwargs, **_: inner.add_embedding(added_cond_kwargs["y"])

    def forward(self, x: Tensor, timesteps: Tensor, context: Tensor, y: Tensor | None = None) -> tuple[Tensor, ...]:
        added = None if y is None else {"y": y.to(self.dtype)}
        output = self.inner(x.to(self.dtype), timesteps, context.to(self.dtype), added_cond_kwargs=added)
        return (output.sample.float(),)


class VaeDecoder(Interface):
    outputs = ("image",)

    def forward(self, latent: Tensor) -> tuple[Tensor, ...]:
        return (self.inner.decode(latent.to(self.dtype)).sample.float(),)


INTERFACES: dict[str, type[Interface]] = {
    "text_encoder": TextEncoder,
    "text_encoder_2": PoolingTextEncoder,
    "unet": UNet,
    "vae_decoder": VaeDecoder,
}
