"""Records each PyTorch call that a module makes on the `meta` device, where tensors have shapes and no values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_UNCHANGING = ("contiguous", "clone", "detach", "dropout")


@dataclass(frozen=True)
class Call:
    name: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    results: list[Tensor]


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


class Recording(TorchFunctionMode):
    """Records calls. One that depends on no input or weight, such as a mask, is computed on the CPU instead."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._known: dict[str, Any] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.__name__ == "__get__":
            return func(*args, **kwargs)
        if not any(tensor.is_meta for tensor in tensors_in((args, kwargs))):
            return func(*args, **(kwargs | {"device": None} if "device" in kwargs else kwargs))
        if func.__name__ in _UNCHANGING:  # left out, since diffusers calls some of them only at large shapes
            if kwargs.get("training") and kwargs.get("p"):
                raise NotImplementedError("random numbers")
            return args[0]
        # A UNet repeats a few hundred calls thousands of times, and PyTorch is slow to work out their shapes.
        key = repr((func.__name__, each_tensor((args, kwargs), lambda tensor: (tensor.shape, tensor.dtype))))
        if key not in self._known:
            self._known[key] = func(*each_tensor(args, _blank), **each_tensor(kwargs, _blank))
        result = each_tensor(self._known[key], _blank)
        if results := list(tensors_in(result)):
            self.calls.append(Call(func.__name__.replace("__", ""), args, kwargs, results))
        elif result is None:
            raise NotImplementedError(f"{func.__name__}, which changes a tensor in place")
        return result


def _blank(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def each_tensor(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {name: each_tensor(item, change) for name, item in value.items()}
    return type(value)(each_tensor(item, change) for item in value) if type(value) in (list, tuple) else value
