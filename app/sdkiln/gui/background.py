"""Keeps disks, drivers and the network off the event loop."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Signal

from sdkiln_backends.protocol.findings import Finding, explain_exception

Value = TypeVar("Value")


class Background(QObject):
    """Runs one kind of work in a thread. Only the latest call gets an answer."""

    _answered = Signal(int, object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._latest = 0
        self._answered.connect(self._deliver)

    def run(self, work: Callable[[], Value], done: Callable[[Value], None], failed: Callable[[Finding], None]) -> None:
        self.forget()
        call = self._latest

        def answer() -> None:
            try:
                outcome: tuple[Callable[[Any], None], Any] = done, work()
            except Exception as error:
                outcome = failed, explain_exception(error)
            with contextlib.suppress(RuntimeError):  # the window has closed meanwhile
                self._answered.emit(call, *outcome)

        threading.Thread(target=answer, daemon=True).start()

    def forget(self) -> None:
        self._latest += 1

    def _deliver(self, call: int, receiver: Callable[[Any], None], value: Any) -> None:
        if call == self._latest:
            receiver(value)
