"""SDXL's conditioning on the picture's size, which the UNet takes already embedded in `y`."""

import math

import numpy as np
from numpy.typing import NDArray

from ..protocol.model import Size
from ..protocol.records import Json


def size_values(size: Size) -> list[int]:
    """SDXL's six size values: the original size, the corner of the crop, and the target size."""
    return [size.height, size.width, 0, 0, size.height, size.width]


def embed_sizes(size: Size, config: Json) -> NDArray[np.float32]:
    half = config["addition_time_embed_dim"] // 2
    exponents = -math.log(10_000) * np.arange(half, dtype=np.float32) / (half - config.get("freq_shift", 0))
    angles = np.array(size_values(size), np.float32)[:, None] * np.exp(exponents)
    waves = (np.cos, np.sin) if config.get("flip_sin_to_cos", True) else (np.sin, np.cos)
    embedded: NDArray[np.float32] = np.concatenate([wave(angles) for wave in waves], axis=1)
    return embedded.reshape(1, -1)
