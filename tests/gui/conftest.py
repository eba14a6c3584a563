import pytest
from PySide6.QtCore import Qt

from sdkiln.gui.window import MainWindow


@pytest.fixture
def open_window(qtbot):
    def opened():
        window = MainWindow()
        qtbot.addWidget(window)
        window.show()
        qtbot.waitUntil(window.form.export.isEnabled, timeout=60_000)
        return window

    return opened


@pytest.fixture
def window(open_window):
    return open_window()


@pytest.fixture
def click(qtbot):
    def clicked(button):
        assert button.isVisible()
        assert button.isEnabled()
        qtbot.mouseClick(button, Qt.MouseButton.LeftButton)

    return clicked
