"""First estimates of what each step takes, fitted to full-size runs on two CPU cores. History corrects them."""

import math
from dataclasses import replace

from sdkiln.jobs.history import CostedStep
from sdkiln.models.model import Model, Part
from sdkiln_backends.protocol.backend import Backend
from sdkiln_backends.protocol.costs import Cost, Load
from sdkiln_backends.protocol.model import Network, Precision
from sdkiln_backends.protocol.units import MIB

_IMPORT_SECONDS = 4.0
_PYTHON_MEMORY, _TORCH_MEMORY = 25 * MIB, 340 * MIB
_DOWNLOAD_BYTES_PER_SECOND = 20e6
_HASH_BYTES_PER_SECOND = 1e9
# Seconds of one forward pass, for each parameter, row and latent pixel.
_FORWARD_COST = {"unet": 1.25e-12, "vae_decoder": 7e-11}
# PyTorch's working memory, in fp32 copies of the widest layer.
_ACTIVATION_COPIES = {"unet": 17, "vae_decoder": 3.65}
_STORED_AS: dict[Precision, str] = {"fp16": "F16", "bf16": "BF16", "fp32": "F32"}


def costed(step_id: str, title: str, kind: str, cost: Cost) -> CostedStep:
    amounts = (cost.memory, cost.disk, cost.scratch, cost.device_memory)
    return CostedStep(step_id, title, cost.seconds, kind, False, *amounts, cost.rough)


def load_of(network: Network, part: Part, precision: Precision) -> Load:
    converted = (
        tensor.elements
        for tensor in part.weights.values()
        if tensor.transposed or tensor.strides or tensor.changes or tensor.dtype != _STORED_AS[precision]
    )
    return Load(network, precision, part.parameters, sum(converted))


def download_cost(size: int) -> Cost:
    return Cost(1 + size / _DOWNLOAD_BYTES_PER_SECOND, 4 * _PYTHON_MEMORY, size)


def hash_cost(model: Model) -> Cost:
    size = sum(piece.length for piece in model.pieces)
    return Cost(0.3 + size / _HASH_BYTES_PER_SECOND / 2, _PYTHON_MEMORY)


def gather_cost(copied_bytes: int) -> Cost:
    return Cost(1 + copied_bytes / _HASH_BYTES_PER_SECOND, _PYTHON_MEMORY, copied_bytes)


def evidence_cost(network: Network, part: Part) -> Cost:
    """PyTorch holds one layer's weights at a time."""
    working = 4 * _ACTIVATION_COPIES.get(network.role, 0) * load_of(network, part, "fp32").activation_values
    largest_layer = 4 * max(tensor.elements for tensor in part.weights.values())
    stored = 12 * network.size.width * network.size.height if network.size and network.role != "unet" else MIB
    return Cost(_IMPORT_SECONDS + _forward_seconds(network, part), _TORCH_MEMORY + int(working) + largest_layer, stored)


def trace_cost(parts: list[Part]) -> Cost:
    tensors = sum(len(part.weights) for part in parts)
    return Cost(_IMPORT_SECONDS + 0.5 + tensors / 1000, _TORCH_MEMORY + tensors * MIB // 50, 300 * tensors)


def check_cost(model: Model, loads: list[Load], backend: Backend) -> Cost:
    def passes(network: Network) -> list[Network]:
        calls = backend.check_steps if network.role == "unet" else 1
        drawn = (replace(network.profile.opt, height=size.height, width=size.width) for size in network.sizes)
        return [network.smallest, network.largest, *calls * list(map(network.at, drawn))]

    work = sum(_forward_seconds(each, model.parts[each.role]) for load in loads for each in passes(load.network))
    seconds = _IMPORT_SECONDS + 2 * hash_cost(model).seconds + work / backend.speed
    memory, device_memory = backend.run_memory(loads)
    return Cost(seconds, _TORCH_MEMORY + memory, device_memory=device_memory, rough=device_memory > 0)


def picture_seconds(steps: int) -> float:
    """For an export that has not run here yet. Its own pace takes over as soon as it draws."""
    return 2 * _IMPORT_SECONDS + steps / 2


def _forward_seconds(network: Network, part: Part) -> float:
    if network.size is None:
        return part.parameters / 200e6
    return _FORWARD_COST[network.role] * part.parameters * network.batch * math.prod(network.latent_sides)
