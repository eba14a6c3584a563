"""A few words at the foot of the window, which go away by themselves."""

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QAccessible, QAccessibleAnnouncementEvent
from PySide6.QtWidgets import QWidget

from sdkiln.gui.widgets import Text

_SHOWN_MS, _LONGEST = 4000, 110


class Toast(Text):
    def __init__(self, over: QWidget) -> None:
        super().__init__(wrap=False)
        self.setParent(over)
        self.setObjectName("toast")
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self._over, self._timer = over, QTimer(self, singleShot=True, interval=_SHOWN_MS)
        self._timer.timeout.connect(self.hide)
        self.hide()

    def tell(self, text: str) -> None:
        self.say(text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…")
        self.adjustSize()
        self.move((self._over.width() - self.width()) // 2, self._over.height() - self.height() - 84)
        self.show()
        self.raise_()
        self._timer.start()
        QAccessible.updateAccessibility(QAccessibleAnnouncementEvent(self, text))
