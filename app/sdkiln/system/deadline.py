"""Calls that a sick driver or a dead network drive can block for good."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Value = TypeVar("Value")


def in_background(call: Callable[[], Value]) -> Future[Value]:
    """Ask for the result with a timeout. Unlike an executor's, this thread cannot keep the program from ending."""
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
