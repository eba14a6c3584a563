"""Short, stable names for combinations of values."""

import hashlib
import json

from sdkiln_backends.protocol.records import to_json


def cache_key(kind: str, *ingredients: object) -> str:
    text = json.dumps(to_json(ingredients), sort_keys=True)
    return f"{kind}-{hashlib.sha256(text.encode()).hexdigest()[:32]}"
