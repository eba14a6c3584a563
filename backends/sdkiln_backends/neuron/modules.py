"""A diffusers pipeline in which only one part has weights, which is all that compiling that part needs."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
from transformers import CLIPTokenizer

from ..components._modules import empty_module, weight_name
from ..protocol.events import Progress
from ..protocol.model import Network, Weights
from ..protocol.shapes import PROMPT_TOKENS
from ..protocol.steps import Source
from ..weights.reader import WeightReader


def loaded_module(network: Network, weights: Weights, progress: Progress) -> Any:
    """In float32, straight from the user's file."""
    module, reader = _whole_module(network), WeightReader(weights, network.title)
    used = {weight_name(network, name) for name, _ in empty_module(network).named_parameters()}
    parameters, state = dict(module.named_parameters()), {}
    for index, (name, parameter) in enumerate(parameters.items()):
        stored = weight_name(network, name)
        if stored in used or stored in weights:
            state[name] = torch.from_numpy(np.array(reader.read(stored, parameter.shape), np.float32, order="C"))
        else:  # SDXL never reads the last layer of its first text encoder, and some files leave it out
            state[name] = torch.zeros(parameter.shape)
        progress(index / len(parameters), "Reading the weights")
    module.load_state_dict(state, assign=True)
    for layer in module.modules():
        if hasattr(layer, "position_ids"):  # it is in no file
            layer.position_ids = torch.arange(layer.position_ids.shape[-1])[None]
    return module.requires_grad_(False)


def pipeline_around(module: Any, source: Source, scratch: Path) -> Any:
    parts = {
        sibling.role.removesuffix("_decoder"): module if sibling.role == source.network.role else _whole_module(sibling)
        for sibling in source.siblings
    }
    tokenizer, scheduler = _token_counter(scratch), diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    if source.network.family == "sdxl":
        extras = {"tokenizer_2": tokenizer, "add_watermarker": False}
        return diffusers.StableDiffusionXLPipeline(tokenizer=tokenizer, scheduler=scheduler, **parts, **extras)
    extras = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    return diffusers.StableDiffusionPipeline(tokenizer=tokenizer, scheduler=scheduler, **parts, **extras)


def _whole_module(network: Network) -> Any:
    """With every layer, as optimum-neuron's pipelines expect."""
    module = empty_module(replace(network, family="sd15"))
    # optimum-neuron picks compiler flags by words in this name, so it must not be the user's own folder's.
    if network.size:
        module.register_to_config(_name_or_path=network.role, _class_name=type(module).__name__)
    else:
        module.config._name_or_path = network.role
    return module


def _token_counter(scratch: Path) -> Any:
    """The exporter asks its tokenizer only for the length of a prompt."""
    (scratch / "vocab.json").write_text(json.dumps({"<|startoftext|>": 0, "<|endoftext|>": 1}))
    (scratch / "merges.txt").write_text("#version: 0.2\n")
    return CLIPTokenizer(str(scratch / "vocab.json"), str(scratch / "merges.txt"), model_max_length=PROMPT_TOKENS)
