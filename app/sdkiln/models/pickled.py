"""Finds the tensors in a file that torch.save wrote, such as a .ckpt, so that they are read in place.

A pickle is a program. Here every class and function that it names is swapped for one that does nothing, so nothing
is imported or run, and whatever a trainer left beside the weights is passed over.
"""

import functools
import io
import math
import pickle
import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, ClassVar

from sdkiln.models.model import ITEM_BYTES, UnusableModelError, truncated
from sdkiln_backends.protocol.model import StoredTensor, Weights
from sdkiln_backends.protocol.units import MIB

PICKLE_LIMIT = 32 * MIB  # of the description; an SD 1.5 training checkpoint's is under 1 MB
_OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
_TYPES = {
    "DoubleStorage": "F64",
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "LongStorage": "I64",
    "IntStorage": "I32",
    "ShortStorage": "I16",
    "CharStorage": "I8",
    "ByteStorage": "U8",
    "UntypedStorage": "U8",
    "BoolStorage": "BOOL",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
}
_Places = dict[str, tuple[int, int]]  # each storage's offset and length in the file


class _Inert(dict[Any, Any]):
    """A harmless stand-in for any object in a pickle. It keeps items, so it also serves as any kind of dict."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()

    def __call__(self, *_: Any, **__: Any) -> "_Inert":
        return _Inert()

    __setstate__ = append = extend = add = __call__


@dataclass(frozen=True)
class _View:
    storage: str
    dtype: str
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _view(storage: Any, start: Any, shape: Any, strides: Any, *rest: Any) -> _View:
    dtype = next((each for each in rest if isinstance(each, str)), storage[0])  # fp8's storage has no type
    return _View(storage[1], dtype, start, tuple(shape), tuple(strides))


class _Reader(pickle._Unpickler):  # the one in C sets aside as much memory as a damaged file asks for
    # torch.save writes no byte arrays, and this one would be filled before its length is checked.
    dispatch: ClassVar = {
        code: load for code, load in pickle._Unpickler.dispatch.items() if code != pickle.BYTEARRAY8[0]
    }

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin-1")
        self.item_bytes: dict[str, int] = {}

    def find_class(self, module: str, name: str) -> Any:
        """Returns a stand-in, never the real class. Each is new, since a pickle can set attributes on it."""
        if module in ("torch", "torch.storage") and name in _TYPES:
            return _TYPES[name]
        if module == "torch._utils" and name.startswith("_rebuild_tensor"):
            return functools.partial(_view)
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return type("Inert", (_Inert,), {})

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] != "storage":
            return type("Inert", (_Inert,), {})
        dtype = saved[1] if isinstance(saved[1], str) else "other"
        self.item_bytes[saved[2]] = ITEM_BYTES.get(dtype, 0)
        return dtype, saved[2]


def read_pickled(path: Path) -> Weights:
    with path.open("rb") as file:
        read: Callable[[IO[bytes]], tuple[Any, _Places]] = _read_zip if file.read(2) == b"PK" else _read_old_format
        try:
            saved, places = read(file)
            size = file.seek(0, io.SEEK_END)
            if any(offset + length > size for offset, length in places.values()):
                raise EOFError
            return {name: _stored(view, places, path) for name, view in _tensors(saved).items()}
        except (zipfile.BadZipFile, EOFError) as error:
            raise truncated(path.name, "It is a PyTorch file whose end is missing.") from error
        except Exception as error:  # a damaged pickle can raise nearly anything
            title = f"{path.name} is a pickled PyTorch file (.ckpt) that cannot be read"
            fix = "Download it again, or download the model's .safetensors version."
            raise UnusableModelError("pickle", "model-pickle", title, f"{error!s:.200}.", fix) from error


def _read_zip(file: IO[bytes]) -> tuple[Any, _Places]:
    archive, places = zipfile.ZipFile(file), {}
    pickles = (each for each in archive.infolist() if each.filename.endswith("data.pkl"))
    entry = min(pickles, key=lambda each: len(each.filename))
    if entry.file_size > PICKLE_LIMIT:
        raise ValueError(f"Its list of tensors is larger than {PICKLE_LIMIT // MIB} MB")
    folder = entry.filename.removesuffix(".pkl") + "/"
    for each in archive.infolist():
        if each.filename.startswith(folder):
            if each.compress_type != zipfile.ZIP_STORED:
                raise ValueError("It was compressed after PyTorch saved it")
            file.seek(each.header_offset + 26)  # to the lengths of the entry's name and padding
            start = each.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
            places[each.filename.removeprefix(folder)] = start, each.file_size
    return _Reader(io.BytesIO(archive.read(entry))).load(), places


def _read_old_format(file: IO[bytes]) -> tuple[Any, _Places]:
    """Reads the format from before PyTorch 1.6: five pickles, then each storage after a count of its values."""
    file.seek(0)
    head, places = io.BytesIO(file.read(PICKLE_LIMIT)), {}
    if _Reader(head).load() != _OLD_FORMAT_MAGIC:
        raise ValueError("It is a pickle that PyTorch did not write")
    readers = [_Reader(head) for _ in range(4)]
    _, _, saved, keys = (reader.load() for reader in readers)
    file.seek(head.tell())
    for key in keys:
        if len(count := file.read(8)) < 8:
            raise EOFError
        places[key] = file.tell(), int.from_bytes(count, "little") * readers[2].item_bytes[key]
        file.seek(sum(places[key]))
    return saved, places


def _tensors(saved: Any) -> dict[str, _View]:
    if not isinstance(saved, dict):
        raise ValueError("It holds no named tensors")
    inner = saved.get("state_dict")
    # Some mergers write the weights at the top, and leave an empty state_dict among them.
    named = saved | inner if isinstance(inner, dict) else saved
    return {name: view for name, view in named.items() if isinstance(name, str) and isinstance(view, _View)}


def _stored(view: _View, places: _Places, path: Path) -> StoredTensor:
    (offset, room), item_bytes = places[view.storage], ITEM_BYTES.get(view.dtype, 1)
    numbers = (view.start, *view.shape, *view.strides)
    if len(view.shape) > 8 or not all(type(number) is int and 0 <= number < 1 << 40 for number in numbers):
        raise ValueError("A tensor's shape makes no sense")
    sides = list(zip(view.shape, view.strides, strict=True))
    length = item_bytes * (1 + sum((side - 1) * stride for side, stride in sides)) if all(view.shape) else 0
    if view.start * item_bytes + length > room:
        raise ValueError("A tensor is larger than its storage")
    in_order = all(side < 2 or step == math.prod(view.shape[axis + 1 :]) for axis, (side, step) in enumerate(sides))
    start, strides = offset + view.start * item_bytes, () if in_order else view.strides
    return StoredTensor(str(path), start, length, str(view.dtype), view.shape, strides=strides)
