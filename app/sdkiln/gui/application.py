"""Opens the window."""

import signal
import sys

from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QApplication

from sdkiln.gui.theme import apply_theme
from sdkiln.gui.window import MainWindow
from sdkiln_resources import ICON


def run_window() -> int:
    application = QApplication(sys.argv[:1])
    application.setApplicationName("SD Kiln")
    application.setWindowIcon(QIcon(str(ICON)))
    apply_theme(application)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Qt's event loop would swallow Ctrl-C
    window = MainWindow()
    window.show()
    return application.exec()
