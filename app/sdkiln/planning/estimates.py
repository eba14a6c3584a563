"""First guesses of how long each step takes on two CPU cores. They weigh the progress bar."""

from sdkiln.models.model import Model, Part
from sdkiln_backends.protocol.backend import Backend
from sdkiln_backends.protocol.model import Network

_IMPORT_SECONDS = 4.0
_DOWNLOAD_BYTES_PER_SECOND = 20e6
_HASH_BYTES_PER_SECOND = 1e9
# Seconds of one forward pass, for each parameter and latent pixel.
_FORWARD_COST = {"unet": 2.5e-12, "vae_decoder": 7e-11}


def download_seconds(size: int) -> float:
    return 1 + size / _DOWNLOAD_BYTES_PER_SECOND


def hash_seconds(model: Model) -> float:
    size = sum(tensor.length for part in model.parts.values() for tensor in part.weights.values())
    return 0.3 + size / _HASH_BYTES_PER_SECOND


def evidence_seconds(network: Network, part: Part) -> float:
    return _IMPORT_SECONDS + _forward_seconds(network, part)


def trace_seconds(part: Part) -> float:
    return _IMPORT_SECONDS + 2 + 0.02 * len(part.weights)


def check_seconds(model: Model, networks: list[Network], backend: Backend) -> float:
    def calls(network: Network) -> int:
        return 1 + (backend.check_steps if network.role == "unet" else 1)

    work = sum(calls(network) * _forward_seconds(network, model.parts[network.role]) for network in networks)
    return _IMPORT_SECONDS + 2 * hash_seconds(model) + work / backend.speed


def picture_seconds(steps: int) -> float:
    """For an export that has not run here yet. Its own pace takes over as soon as it draws."""
    return 2 * _IMPORT_SECONDS + steps / 2


def _forward_seconds(network: Network, part: Part) -> float:
    if network.size is None:
        return part.parameters / 200e6
    height, width = network.latent_sides
    return _FORWARD_COST[network.role] * part.parameters * height * width
