"""Remakes the screenshots in docs/ from real jobs. Without a display: xvfb-run python tools/screenshots.py"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QApplication

from sdkiln.gui.theme import apply_theme
from sdkiln.gui.window import MainWindow

DOCS = Path(__file__).resolve().parents[1] / "docs"


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        QApplication.processEvents()
        time.sleep(0.02)
    QApplication.processEvents()


def main() -> None:
    apply_theme(QApplication([]))
    window = MainWindow()
    window.show()
    wait_for(window.form.export.isEnabled)
    window.form.export.click()
    wait_for(
        lambda: "Trace the UNet" in window.job_panel.activity.text() and "Working" in window.job_panel.verdict.text()
    )
    window.grab().save(str(DOCS / "job.png"))
    wait_for(window.export_panel.isVisible)
    window.grab().save(str(DOCS / "window.png"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="sdkiln-", ignore_cleanup_errors=True) as home:
        os.environ["SDKILN_HOME"] = home
        main()
