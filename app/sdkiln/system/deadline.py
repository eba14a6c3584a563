"""Timeouts for calls that a hung driver or a dead network drive can block for ever."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Value = TypeVar("Value")


def in_background(call: Callable[[], Value]) -> Future[Value]:
    """Runs `call` in a daemon thread, which unlike an executor's cannot block exit. Wait with a timeout."""
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
