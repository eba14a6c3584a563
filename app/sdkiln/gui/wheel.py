"""Keeps the mouse wheel from changing a box that the pointer only passes over while the page scrolls."""

from typing import Any

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtWidgets import QAbstractSpinBox, QComboBox, QProxyStyle, QSlider, QTabBar, QWidget

_TURNED_BY_THE_WHEEL = (QAbstractSpinBox, QComboBox, QSlider, QTabBar)


class WheelSafeStyle(QProxyStyle):
    """A style sees every widget once. A filter on the whole application would call Python for every event."""

    def __init__(self, base: str) -> None:
        super().__init__(base)
        self._guard = _WheelGuard(self)

    def polish(self, target: Any) -> Any:
        if isinstance(target, _TURNED_BY_THE_WHEEL):
            target.installEventFilter(self._guard)
            if target.focusPolicy() == Qt.FocusPolicy.WheelFocus:  # or the wheel itself would give it the focus
                target.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        return super().polish(target)


class _WheelGuard(QObject):
    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Wheel and isinstance(watched, QWidget) and not watched.hasFocus():
            event.ignore()  # which passes it on to the page
            return True
        return False
