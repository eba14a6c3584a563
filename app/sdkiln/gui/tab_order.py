"""Tab follows reading order. Qt's own is the order in which widgets were made, and ours come and go."""

import functools
from collections.abc import Iterator

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget


def move_focus(window: QWidget, forwards: bool) -> bool:
    stops, current = list(_stops(window)), window.focusWidget()
    if not forwards:
        stops.reverse()
    if stops:
        following = stops[(stops.index(current) + 1) % len(stops) if current in stops else 0]
        window.setAttribute(Qt.WidgetAttribute.WA_KeyboardFocusChange)
        following.setFocus(Qt.FocusReason.TabFocusReason if forwards else Qt.FocusReason.BacktabFocusReason)
    return bool(stops)


def _stops(parent: QWidget) -> Iterator[QWidget]:
    children = parent.findChildren(QWidget, options=Qt.FindChildOption.FindDirectChildrenOnly)
    usable = (each for each in children if each.isVisible() and each.isEnabled() and not each.isWindow())
    for child in sorted(usable, key=functools.cmp_to_key(_compare)):
        if child.focusPolicy() & Qt.FocusPolicy.TabFocus and not child.focusProxy():
            yield child
        yield from _stops(child)


def _compare(one: QWidget, other: QWidget) -> int:
    a, b = one.geometry(), other.geometry()
    side_by_side = a.top() < b.bottom() and b.top() < a.bottom()
    return a.left() - b.left() if side_by_side else a.top() - b.top()
