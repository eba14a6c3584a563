"""Which variables hold secrets, and the ways in which a program may print a value."""

import json
import re
import urllib.parse
from collections.abc import Mapping

# The end of a variable's, an option's or a key's name.
SECRET_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|cookie|sshpass|(?:api|access|auth|private)key"
    r"|webhook(?:[-_]url)?|[-_](?:key|pass|pwd|pw|auth|pat|dsn))"
)
_SHORTEST = 6


def secret_values(environment: Mapping[str, str]) -> list[str]:
    return [value for name, value in environment.items() if len(value) >= _SHORTEST and _names_a_secret(name)]


def spellings_of(value: str) -> set[str]:
    quoted = (urllib.parse.quote(value, safe, errors="replace") for safe in ("/", ""))
    return {
        *(value, " ".join(value.split()), value.replace("\\", "/"), value.replace("\\", "\\\\")),
        *(json.dumps(value)[1:-1], repr(value)[1:-1], ascii(value)[1:-1], repr(value.encode(errors="replace"))[2:-1]),
        *(*quoted, urllib.parse.quote_plus(value, errors="replace")),
    }


def _names_a_secret(name: str) -> bool:
    is_a_setting = name == "PWD" or name.endswith(("_SOCK", "_PATH", "_FILE", "_DIR"))
    return bool(re.search(rf"(?i){SECRET_NAME}(?![a-z])", f"_{name}")) and not is_a_setting
