"""Windows will not rename, replace or delete a file while a reader, or a virus scanner, has it open."""

import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")
PATIENCE = 10.0 if sys.platform == "win32" else 0.0


def when_free(change: Callable[..., Value], *arguments: Any, **options: Any) -> Value:
    """Tries again until the other program has let go, as in `when_free(partial.replace, path)`."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return change(*arguments, **options)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.02)
