"""The cache's size, its limit, and clearing it."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from sdkiln.exports.cache_limit import CacheUsage, cache_usage, clear_cache, set_cache_limit
from sdkiln.gui.background import Background
from sdkiln.gui.widgets import FindingList, Text, button, column, line_edit, row
from sdkiln.supervision.limits import parse_bytes
from sdkiln_backends.protocol.units import bytes_text

_PURPOSE = "Finished steps are kept here, so that a resumed or similar export skips them. Exports do not depend on it."


class CacheDialog(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setWindowTitle("Cache")
        self.setMinimumWidth(460)
        self._working = Background(self)
        self.usage, self.place, self.refusal = Text("Measuring…", "heading"), Text(tone="muted"), FindingList()
        self.limit = line_edit("Limit", "A new limit, as in 20 GB")
        self.set_limit = button("Set limit", self._set_limit)
        self.clear = button("Clear the cache", lambda: self._change(clear_cache))
        limit, buttons = row(self.limit, self.set_limit, stretched=0), row(self.clear, button("Close", self.accept))
        self.setLayout(column(self.usage, Text(_PURPOSE), self.place, limit, self.refusal, buttons, margin=14))
        self._change(lambda: None)

    def _set_limit(self) -> None:
        text = self.limit.text()
        self._change(lambda: set_cache_limit(parse_bytes(text)))

    def _change(self, change: Callable[[], None]) -> None:
        def changed() -> CacheUsage:
            change()
            return cache_usage()

        self.refusal.show_findings([])
        self._working.run(changed, self._show, lambda finding: self.refusal.show_findings([finding]))

    def _show(self, usage: CacheUsage) -> None:
        self.usage.say(f"{bytes_text(usage.bytes)} of at most {bytes_text(usage.limit_bytes)}")
        self.place.say(str(usage.folder))
