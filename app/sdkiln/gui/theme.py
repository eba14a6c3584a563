"""One look, in light or dark as the system has it."""

from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

_LIGHT = {
    "window": "#f5f2ee",
    "card": "#ffffff",
    "line": "#d9d2c9",
    "text": "#26211d",
    "muted": "#6b625a",
    "accent": "#b8461a",
    "on_accent": "#ffffff",
    "good": "#1f7a3d",
    "warning": "#8f5f00",
    "error": "#b3261e",
}
_DARK = {
    "window": "#1e1b19",
    "card": "#2a2623",
    "line": "#4a433d",
    "text": "#f1ece6",
    "muted": "#b0a69c",
    "accent": "#f08a4b",
    "on_accent": "#1e1b19",
    "good": "#6fcf8e",
    "warning": "#f0c05a",
    "error": "#ff8a80",
}
_STYLE = Template("""
    QFrame#card { background: $card; border: 1px solid $line; border-radius: 10px; }
    QScrollArea, QScrollArea > QWidget > QWidget { background: transparent; border: none; }
    QLabel[kind="title"] { font-size: 15pt; font-weight: 600; }
    QLabel[kind="heading"] { font-weight: 600; }
    QLabel[tone="muted"], QLabel[tone="info"] { color: $muted; }
    QLabel[tone="good"] { color: $good; }
    QLabel[tone="warning"] { color: $warning; }
    QLabel[tone="error"] { color: $error; }
    QLineEdit { padding: 5px; border: 1px solid $line; border-radius: 6px; background: $card; }
    QComboBox, QSpinBox, QDoubleSpinBox { min-height: 26px; }
    QPushButton { padding: 6px 12px; border: 1px solid $line; border-radius: 6px; background: $card; }
    QPushButton:hover, QPushButton:focus, QLineEdit:focus { border-color: $accent; }
    QPushButton#primary { padding: 9px; font-weight: 600; color: $on_accent; background: $accent; }
    QPushButton#primary:focus { border-color: $text; }
    QPushButton#primary:disabled { color: $muted; background: $line; border-color: $line; }
    QProgressBar { border: none; border-radius: 4px; background: $line; max-height: 8px; }
    QProgressBar::chunk { border-radius: 4px; background: $accent; }
    QTabWidget::pane { border: none; }
    QTabBar { qproperty-drawBase: 0; }
    QTabBar::tab { padding: 6px 14px; color: $muted; background: transparent; border-bottom: 2px solid $line; }
    QTabBar::tab:selected { color: $text; border-color: $accent; }
    QListWidget, QPlainTextEdit { border: 1px solid $line; border-radius: 6px; background: $card; }
    QListWidget::item { padding: 6px; }
    QListWidget::item:selected { color: $text; background: $line; }
    QTreeWidget { border: none; background: transparent; }
    QTreeWidget::item { padding: 2px 0; }
""")


def apply_theme(application: QApplication) -> None:
    colours = _DARK if application.styleHints().colorScheme() == Qt.ColorScheme.Dark else _LIGHT
    palette, role = QPalette(QColor(colours["card"]), QColor(colours["window"])), QPalette.ColorRole
    for name, roles in {
        "card": (role.Base, role.ToolTipBase),
        "text": (role.Text, role.WindowText, role.ButtonText, role.ToolTipText),
        "muted": (role.PlaceholderText,),
        "accent": (role.Highlight, role.Accent),
        "on_accent": (role.HighlightedText,),
    }.items():
        for each in roles:
            palette.setColor(each, QColor(colours[name]))
    for each in (role.Text, role.WindowText, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, QColor(colours["muted"]))
    application.setStyle("Fusion")
    application.setPalette(palette)
    application.setStyleSheet(_STYLE.substitute(colours))
