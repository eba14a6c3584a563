"""Small pieces that the panels share."""

from collections.abc import Callable, Iterable
from pathlib import Path

from PySide6.QtCore import QRect, Qt
from PySide6.QtGui import QFontDatabase, QPainter, QPaintEvent, QPixmap
from PySide6.QtWidgets import (
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from sdkiln_backends.protocol.findings import Finding, most_important_first

_MOST_MAGNIFICATION = 3


class Text(QLabel):
    """Never markup, since it shows file names and log lines."""

    def __init__(self, text: str = "", kind: str = "", tone: str = "", wrap: bool = True) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(wrap)
        self.setMinimumWidth(1 if wrap else 0)  # a long path must not widen the window
        self.setProperty("kind", kind)
        self.say(text, tone)

    def say(self, text: str, tone: str | None = None) -> None:
        self.setText(text)
        if tone is not None and tone != self.property("tone"):
            self.setProperty("tone", tone)
            self.style().polish(self)


class FindingList(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.findings: list[Finding] = []
        self._column = column()
        self.setLayout(self._column)
        self.hide()

    def show_findings(self, findings: Iterable[Finding]) -> None:
        ordered = most_important_first(findings)
        if ordered == self.findings:
            return
        self.findings = ordered
        for old in self.findChildren(QWidget, options=Qt.FindChildOption.FindDirectChildrenOnly):
            old.hide()
            old.deleteLater()
        for finding in ordered:
            details = "\n".join(filter(None, (finding.evidence, finding.fix)))
            tone = "muted" if finding.severity == "info" else ""
            entry = QWidget()
            entry.setLayout(column(Text(finding.title, "heading", finding.severity), spacing=1))
            if details and (layout := entry.layout()):
                layout.addWidget(Text(details, tone=tone))
            self._column.addWidget(entry)
        self.setVisible(bool(ordered))


class PictureView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.pixmap = QPixmap()
        self.setMinimumSize(200, 200)
        self.setAccessibleName("Picture")

    def show_file(self, path: Path) -> None:
        self.pixmap = QPixmap()
        self.pixmap.loadFromData(path.read_bytes() if path.is_file() else b"")  # by name, Qt would cache it
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        room = self.size().boundedTo(self.pixmap.size() * _MOST_MAGNIFICATION)
        place = QRect(self.rect().topLeft(), self.pixmap.size().scaled(room, Qt.AspectRatioMode.KeepAspectRatio))
        place.moveLeft((self.width() - place.width()) // 2)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.drawPixmap(place, self.pixmap)


def console_text(name: str) -> QPlainTextEdit:
    made = QPlainTextEdit(readOnly=True)
    made.setAccessibleName(name)
    made.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
    made.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
    return made


def button(text: str, action: Callable[[], object], primary: bool = False) -> QPushButton:
    made = QPushButton(text)
    made.setObjectName("primary" if primary else "")
    made.clicked.connect(lambda: action())  # noqa: PLW0108 - drops Qt's `checked` argument
    return made


def line_edit(name: str, placeholder: str) -> QLineEdit:
    made = QLineEdit()
    made.setAccessibleName(name)
    made.setPlaceholderText(placeholder)
    return made


def column(*widgets: QWidget, spacing: int = 8, margin: int = 0) -> QVBoxLayout:
    layout = QVBoxLayout()
    layout.setSpacing(spacing)
    layout.setContentsMargins(margin, margin, margin, margin)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def row(*widgets: QWidget, stretched: int | None = None) -> QWidget:
    """Spare width goes to the widget at `stretched`, or else stays at the end."""
    holder = QWidget()
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for index, widget in enumerate(widgets):
        layout.addWidget(widget, int(index == stretched))
    if stretched is None:
        layout.addStretch()
    return holder


def scrolling(*widgets: QWidget, spacing: int = 8) -> QScrollArea:
    content, layout = QWidget(), column(*widgets, spacing=spacing)
    layout.addStretch()
    content.setLayout(layout)
    area = QScrollArea()
    area.setWidgetResizable(True)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setWidget(content)
    return area
