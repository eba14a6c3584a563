"""JSON files in SD Kiln's folder that people also edit by hand. A mistake in one costs only the value that it is in."""

import json
import typing
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Literal

from sdkiln.system.paths import home
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.records import Json, Record, RecordError, from_json, parse_json, to_json, write_record
from sdkiln_backends.protocol.sharing import read_range, when_free
from sdkiln_backends.protocol.units import MIB, bytes_text

_VERSION, _LARGEST = 1, MIB
_LOCK_PATIENCE, _MOST_NAMED = 5, 10
_EXPECTED = {int: "a whole number with no quotes", bool: "true or false with no quotes", str: "text in quotes"}
_EXPECTED |= {list: "a list in [ ]", dict: "names and values in { }"}

_untold: dict[Path, Finding] = {}


def take_problems() -> list[Finding]:
    """What was wrong with the files that this process has read since the last call."""
    return [_untold.pop(path) for path in list(_untold)]


@dataclass
class _Parts:
    stored: Json
    fault: str = ""  # why the file as a whole could not be read
    good: Json = field(default_factory=dict)
    bad_items: Json = field(default_factory=dict)  # of the lists and maps whose other items are good
    mistakes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class EditedFile(Generic[Record]):
    name: str
    kind: type[Record]  # a dataclass whose fields all have defaults

    @property
    def path(self) -> Path:
        return home() / self.name

    def read(self) -> Record:
        """Returns all that can be understood. What cannot is left for `take_problems`."""
        parts = self._parts()
        if parts.fault or parts.mistakes:
            _untold[self.path] = self._problem(parts)
        else:
            _untold.pop(self.path, None)
        return from_json(self.kind, parts.good)

    def is_in_doubt(self, key: str) -> bool:
        """Whether the file may hold a value for `key` that `read` could not give."""
        parts = self._parts()
        return key not in parts.good and (key in parts.stored or bool(parts.fault))

    def change(self, changes: Callable[[Record], dict[str, Any]]) -> None:
        """Sets the keys that `changes` returns, and leaves the rest as it is written. Raises KilnError if it cannot."""
        from sdkiln.system.locks import holding

        home().mkdir(parents=True, exist_ok=True)
        with holding(self.path.with_suffix(".lock"), _LOCK_PATIENCE):
            parts = self._parts()
            new = to_json(changes(from_json(self.kind, parts.good)))
            # A new list is made from the old one, so it would lose whatever could not be read as a list.
            unread = parts.stored.keys() - parts.good.keys()
            if parts.fault or any(isinstance(new[key], list | dict) for key in unread & new.keys()):
                _untold.pop(self.path, None)
                title = f"Nothing was saved, since a part of {self.name} cannot be read"
                raise KilnError(replace(self._problem(parts), title=title, severity="error"))
            for key in parts.bad_items.keys() & new.keys():
                bad = parts.bad_items[key]
                new[key] = new[key] + bad if isinstance(bad, list) else bad | new[key]
            write_record(self.path.resolve(), to_json(self.kind()) | parts.stored | new)

    def _parts(self) -> _Parts:
        parts = _load(self.path)
        for key, kind in typing.get_type_hints(self.kind).items():
            if key in parts.stored:
                self._sort(parts, key, kind)
        if parts.good.get("version", _VERSION) > _VERSION:
            parts.fault = "It was written by a newer SD Kiln"
        return parts

    def _sort(self, parts: _Parts, key: str, kind: Any) -> None:
        """Files a stored value under `good` or among the mistakes, and a list's or a map's items one by one."""

        def fits(value: Any) -> bool:
            try:
                from_json(self.kind, {key: value})
            except RecordError:
                return False
            return True

        value, container = parts.stored[key], typing.get_origin(kind)
        if fits(value):
            parts.good[key] = value
            return
        if container is list and isinstance(value, list):
            parts.good[key] = [item for item in value if fits([item])]
            parts.bad_items[key] = [item for item in value if not fits([item])]
        elif container is dict and isinstance(value, dict):
            parts.good[key] = {name: item for name, item in value.items() if fits({name: item})}
            parts.bad_items[key] = {name: item for name, item in value.items() if not fits({name: item})}
        else:
            parts.mistakes.append(f'"{key}" is {_quoted(value)}, and must be {_expected(kind)}')
            return
        parts.mistakes.append(f'"{key}" holds {_quoted(parts.bad_items[key])}, which cannot be used there')

    def _problem(self, parts: _Parts) -> Finding:
        evidence = "\n".join(f"{each}." for each in filter(None, [parts.fault, *parts.mistakes[:_MOST_NAMED]]))
        kept = "SD Kiln uses what it can make out" + (", and saves nothing there meanwhile" if parts.fault else "")
        fix = f"Correct {self.path}, or delete it to start afresh. {kept}."
        title = f"A part of {self.name} cannot be read"
        return Finding("settings-unreadable", "configuration", title, evidence, fix, "warning")


def _load(path: Path) -> _Parts:
    try:
        data = when_free(read_range, path, 0, _LARGEST + 1)
    except (FileNotFoundError, NotADirectoryError):
        return _Parts({})
    except OSError as error:
        return _Parts({}, f"It cannot be opened: {error.strerror}")
    if len(data) > _LARGEST:
        return _Parts({}, f"It is over the limit of {bytes_text(_LARGEST)}")
    try:
        stored, fault = parse_json(data) if data.strip() else {}, ""
    except RecordError as error:
        stored, fault = _repaired(data), f"It is {error}"
    return _Parts(stored, fault) if isinstance(stored, dict) else _Parts({}, fault or "It must start with {")


def _repaired(data: bytes) -> Any:
    import json_repair

    try:
        return parse_json(json_repair.repair_json(data.decode(json.detect_encoding(data), "replace")).encode())
    except (ValueError, RecursionError):
        return None


def _expected(kind: Any) -> str:
    if typing.get_origin(kind) is Literal:
        return "one of " + ", ".join(map(_quoted, typing.get_args(kind)))
    return _EXPECTED[typing.get_origin(kind) or kind]


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)[:200]
