"""The backend contract. A subclass must be light to import: it loads its vendor's library only to build or run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from .costs import Cost, Load
from .events import Progress
from .findings import Finding
from .host import Choice, Host, Target
from .manifest import Component, ModelFacts
from .model import Network, Precision, Size
from .records import Json
from .steps import Build

Arrays = Mapping[str, Any]  # numpy arrays by tensor name


@dataclass(frozen=True)
class Rung:
    """Another way to build a component, for when the compiler has failed on it."""

    name: str
    options: Json
    note: str  # what it did, for the user and the manifest


class Runtime(ABC):
    """Runs the engines of one export, loading them as they are needed."""

    device: str

    @abstractmethod
    def run(self, component: Component, inputs: Arrays) -> Arrays:
        """The inputs are contiguous and have the component's own types, at a shape within its profile."""

    @abstractmethod
    def close(self) -> None: ...


class Backend(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    check_steps: ClassVar[int]
    speed: ClassVar[float]  # a rough multiple of PyTorch's on a CPU, which weighs the progress bar
    takes_graph: ClassVar[bool] = True  # or else a Source, and then each engine has one fixed shape
    needs: ClassVar[dict[str, str]] = {"numpy": "1.24", "onnx": "1.16", "ml-dtypes": "0.3"}  # to build, at least
    revision: ClassVar[int] = 1  # raise it when builder settings change, so that cached engines are made again

    @abstractmethod
    def preference(self, host: Host) -> int:
        """How well it suits the hardware, installed or not. The highest is chosen, and 0 never is."""

    @abstractmethod
    def choose(self, host: Host, architecture: str | None) -> Choice:
        """What it would build for here. Raises KilnError if it cannot."""

    @abstractmethod
    def precisions(self, target: Target) -> tuple[Precision, ...]:
        """The default comes first."""

    @abstractmethod
    def cannot_run(self, target: Target, host: Host) -> Finding | None:
        """A version-mismatch or an engine-mismatch makes an export stale."""

    @abstractmethod
    def build_cost(self, load: Load) -> Cost: ...

    @abstractmethod
    def run_memory(self, loads: list[Load]) -> tuple[int, int]:
        """What running these engines takes: of the machine's memory beyond Python's own, and of the device's."""

    @abstractmethod
    def build(self, request: Build, folder: Path, progress: Progress) -> str:
        """Writes the engine's files, and nothing else, into `folder`. Returns the name of the one to open."""

    @abstractmethod
    def open(self, export: Path) -> Runtime: ...

    def architectures(self) -> dict[str, str]:
        """Those that it can build for without the device, each with the names that people know it by."""
        return {}

    def worker_environment(self, host: Host) -> dict[str, str]:
        return {}

    def known_faults(self, target: Target, host: Host, loads: list[Load]) -> list[Finding]:
        """Sizes and versions that its compiler is known to fail on."""
        return []

    def device_memory(self, host: Host) -> tuple[int | None, int | None]:
        """In all, and free."""
        return None, None

    def remarks(self, host: Host) -> list[Finding]:
        """What someone should know about it on this hardware, installed or not."""
        return []

    def ladder(self, network: Network) -> list[Rung]:
        """In the order to try them."""
        return []

    def folders(self, network: Network, sizes: list[Size]) -> list[str]:
        """Where in an export its files go. The manifest names the first."""
        return [network.name]

    def documents(self, model: ModelFacts, sizes: list[Size], tokenizer_files: list[str]) -> dict[str, Json]:
        """Further JSON files of an export, by name."""
        return {}

    def tokenizer_roots(self, sizes: list[Size]) -> list[str]:
        """The folders, each ending in a slash, that get the tokenizers."""
        return [""]
