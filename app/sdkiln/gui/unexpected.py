"""Shows an exception that nothing caught, with details to copy. The window stays usable."""

import contextlib
import platform
import sys
import threading
import traceback
from types import TracebackType

from PySide6.QtCore import QObject, Qt, Signal, qVersion
from PySide6.QtWidgets import QWidget

from sdkiln import __version__
from sdkiln.gui.dialogs import TextDialog

_TITLE = "SD Kiln met an error that it did not expect"
_NOTE = "Jobs and exports are not affected. If it happens again, copy these details into a report."


class UnexpectedErrors(QObject):
    _raised = Signal(str)

    def __init__(self, window: QWidget) -> None:
        super().__init__(window)
        self._window, self._seen = window, set[str]()
        self.dialog: TextDialog | None = None
        self._raised.connect(self._show, Qt.ConnectionType.QueuedConnection)  # it may come from a paint, or a thread

    def install(self) -> None:
        sys.excepthook = self.report
        threading.excepthook = lambda raised: self.report(raised.exc_type, raised.exc_value, raised.exc_traceback)

    def report(self, kind: type[BaseException], error: BaseException | None, trace: TracebackType | None) -> None:
        details = "".join(traceback.format_exception(kind, error, trace))
        if details not in self._seen:  # a fault in painting comes again with every frame
            self._seen.add(details)
            with contextlib.suppress(OSError, RuntimeError):
                print(details, file=sys.stderr)
                self._raised.emit(details)

    def _show(self, details: str) -> None:
        if self.dialog:
            self.dialog.text.appendPlainText(details)
            return
        versions = f"SD Kiln {__version__}, Python {platform.python_version()}, Qt {qVersion()}, {platform.platform()}"
        self.dialog = TextDialog(self._window, _TITLE, _NOTE, f"{versions}\n\n{details}")
        self.dialog.finished.connect(lambda: setattr(self, "dialog", None))
