"""Finds and reads things in the window as a user would."""

from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QAbstractButton, QLabel, QMenu

from tests.support.pictures import COLOURS

DEADLINE_MS = 200_000


def named(parent, start):
    """The visible button whose name for screen readers starts so, or None."""
    buttons = (each for each in parent.findChildren(QAbstractButton) if each.isVisible())
    return next((each for each in buttons if each.accessibleName().startswith(start)), None)


def choose(parent, title):
    actions = (action for menu in parent.findChildren(QMenu) for action in menu.actions())
    next(action for action in actions if action.text().replace("&", "").startswith(title)).trigger()


def words(parent):
    return "\n".join(label.text() for label in parent.findChildren(QLabel) if label.isVisible())


def codes(finding_list):
    return [finding.code for finding in finding_list.findings]


def centre_colour(view):
    if view.image.isNull():
        return None
    found = view.image.pixelColor(view.image.rect().center()).getRgb()[:3]
    return min(COLOURS, key=lambda name: sum(abs(a - b) for a, b in zip(found, COLOURS[name], strict=True)))


def drop(window, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path)])
    buttons = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, *buttons))
