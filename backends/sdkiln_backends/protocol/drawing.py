"""Requests that draw besides `Generate`: engines that stay loaded, and the same picture from PyTorch."""

from dataclasses import dataclass
from pathlib import Path

from .check import Picture
from .model import Network, Weights
from .steps import PictureSettings, Request

ORDER_NAME, STOP_NAME = "order.json", "stop"


@dataclass(frozen=True)
class StayLoaded(Request):
    """Draws each PictureOrder that appears in `inbox`, until it is killed. A file named STOP_NAME ends a picture.

    Each order ends in one event: `drawn` with a Drawn, `stopped`, or a finding that is an error.
    """

    action = "sdkiln_backends.pipelines.resident:stay_loaded"
    backends: dict[str, str]
    export: Path
    inbox: Path


@dataclass(frozen=True)
class PictureOrder:
    settings: PictureSettings
    out: Path


@dataclass(frozen=True)
class Drawn:
    picture: Picture
    device: str
    precision: str  # the UNet's
    runs: int = 1  # that its picture's times are the medians of
    version: int = 1


@dataclass(frozen=True)
class TimeEngines(Request):
    action = "sdkiln_backends.pipelines.timing:time_engines"
    backends: dict[str, str]
    export: Path
    order: PictureOrder
    repeated: bool = False  # after a warm-up


@dataclass(frozen=True)
class Source:
    network: Network
    weights: Weights


@dataclass(frozen=True)
class TimePyTorch(Request):
    action = "sdkiln_backends.pipelines.timing:time_pytorch"
    export: Path
    sources: list[Source]
    use_cuda: bool  # if this PyTorch can
    order: PictureOrder
    repeated: bool = False
