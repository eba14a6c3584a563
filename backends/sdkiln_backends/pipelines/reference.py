"""The evidence step: seeded inputs for one component, and what PyTorch makes of them in float32.

It calls each library through its own interface and not ours, so the check also covers our wrappers.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..components._modules import empty_module, layers_of, report_layers, weight_name
from ..files.hashing import seal_file
from ..protocol.events import Reporter
from ..protocol.findings import failure
from ..protocol.model import Network
from ..protocol.shapes import PROMPT_TOKENS
from ..protocol.steps import EVIDENCE_NAME, Evidence, RecordEvidence
from ..weights.reader import WeightReader
from .conditioning import embed_sizes, size_values
from .lora_branches import attach_loras

Tensors = dict[str, torch.Tensor]
_SEED = 1


def record_evidence(request: RecordEvidence, reporter: Reporter) -> Evidence:
    network = request.network
    module = empty_module(network)
    _stream_weights(module, network, WeightReader(request.weights, network.title))
    attach_loras(module, network, request.loras, request.weights)
    peaks = _watch_activations(module)
    report_layers(module, reporter.progress, "Running PyTorch")
    torch.manual_seed(_SEED)
    forward = {"unet": _run_unet, "vae_decoder": _run_vae}.get(network.role, _run_text_encoder)
    with torch.no_grad():
        inputs, outputs = forward(module, network)
    if not all(tensor.isfinite().all() for tensor in outputs.values()):
        raise failure(
            "model-not-finite",
            "bad-model-file",
            f"The model's {network.title} gives NaN even in PyTorch at full precision",
            "Its weights are damaged, which a bad merge or conversion can do.",
            "Try it without its LoRAs. " * bool(request.loras) + "Download the model again, or choose another version.",
        )
    arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in (inputs | outputs).items()}
    np.savez(EVIDENCE_NAME, **arrays)
    return Evidence(seal_file(Path(EVIDENCE_NAME)), max(filter(math.isfinite, peaks)))


def _stream_weights(module: Any, network: Network, reader: WeightReader) -> None:
    """Each layer holds its weights only while it runs, so SDXL's UNet needs no 10 GB."""
    stored = {
        parameter: reader.stored(weight_name(network, name), parameter.shape)
        for name, parameter in module.named_parameters()
    }
    placeholders = {layer: dict(layer.named_parameters(recurse=False)) for layer in layers_of(module)}

    def load(layer: Any, *_: Any) -> None:
        for name, placeholder in placeholders[layer].items():
            values = torch.from_numpy(stored[placeholder].astype(np.float32))
            setattr(layer, name, torch.nn.Parameter(values, requires_grad=False))

    def drop(layer: Any, *_: Any) -> None:
        for name, placeholder in placeholders[layer].items():
            setattr(layer, name, placeholder)

    for layer in placeholders:
        layer.register_forward_pre_hook(load)
        layer.register_forward_hook(drop)


def _watch_activations(module: Any) -> list[float]:
    """The list fills with the largest magnitude that enters or leaves each layer."""
    peaks: list[float] = []

    def note(_: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        for tensor in (*inputs[:1], output):
            if tensor.is_floating_point():
                peaks.extend(abs(float(extreme)) for extreme in tensor.aminmax())

    for layer in layers_of(module):
        layer.register_forward_hook(note)
    return peaks


def _run_text_encoder(module: Any, network: Network) -> tuple[Tensors, Tensors]:
    config = module.config
    tokens = torch.randint(3, config.vocab_size - 2, (network.batch, PROMPT_TOKENS))
    tokens[:, 0] = config.vocab_size - 2
    tokens[:, PROMPT_TOKENS // 2 :] = config.vocab_size - 1 if config.eos_token_id == 2 else config.eos_token_id
    result = module(tokens, position_ids=torch.arange(PROMPT_TOKENS)[None], output_hidden_states=True)
    if network.role == "text_encoder_2":
        return {"tokens": tokens.int()}, {"hidden": result.hidden_states[-2], "pooled": result.text_embeds}
    return {"tokens": tokens.int()}, {"hidden": result.last_hidden_state}


def _run_unet(module: Any, network: Network) -> tuple[Tensors, Tensors]:
    config, batch, added = module.config, network.batch, None
    inputs = {
        "x": torch.randn(batch, config.in_channels, *network.latent_sides),
        "timesteps": torch.linspace(781.25, 261.5, batch),  # unequal, and not whole numbers
        "context": torch.randn(batch, PROMPT_TOKENS, config.cross_attention_dim),
    }
    if network.family == "sdxl":
        assert network.size
        embedded = torch.from_numpy(embed_sizes(network.size, network.config)).expand(batch, -1)
        pooled = torch.randn(batch, config.projection_class_embeddings_input_dim - embedded.shape[1])
        added = {"text_embeds": pooled, "time_ids": torch.tensor([size_values(network.size)] * batch).float()}
        inputs["y"] = torch.cat([pooled, embedded], dim=1)
    return inputs, {"h": module(inputs["x"], inputs["timesteps"], inputs["context"], added_cond_kwargs=added).sample}


def _run_vae(module: Any, network: Network) -> tuple[Tensors, Tensors]:
    config = module.config
    latent = torch.randn(network.batch, config.latent_channels, *network.latent_sides) / config.scaling_factor
    return {"latent": latent}, {"image": module.decode(latent).sample}
