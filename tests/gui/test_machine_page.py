"""Environments and the selftest, by clicks and to their ends."""

import pytest
from PySide6.QtWidgets import QAbstractButton

from tests.gui.driving import named, words

pytestmark = pytest.mark.slow


def button_for(parent, label, subject):
    alike = (each for each in parent.findChildren(QAbstractButton) if each.isVisible() and each.text() == label)
    return next((each for each in alike if subject in each.accessibleDescription()), None)


def test_a_release_is_installed_and_removed_and_its_stale_export_brings_it_back(
    own_home, window, click, click_item, until, dialog
):
    def press(label, subject):
        window.show_page("machine")
        window.machine.tabs.setCurrentIndex(1)
        until(lambda: button_for(window.machine, label, subject))
        click(button_for(window.machine, label, subject))

    press("Install…", "TensorRT-RTX 1.6")
    assert "to download" in words(dialog())
    click(dialog().yes)
    until(lambda: "is ready" in words(window.jobs))
    own_home("demo", "--target", "tensorrt-rtx:sm_89", "--env", "tensorrt-rtx-1.6", "--no-check").ok()
    press("Remove…", "tensorrt-rtx-1.6")
    click(dialog().yes)
    until(lambda: button_for(window.machine, "Install…", "TensorRT-RTX 1.6"))

    window.show_page("library")
    click_item(window.library.grid, 0)
    until(lambda: "The export is stale" in words(window.library))
    click(window.library.view.recreate)
    click(dialog().yes)
    until(lambda: "as recorded is ready" in words(window.jobs))
    assert own_home("library").json["exports"][0]["status"] == "not-run"


def test_a_selftest_ends_in_its_report(own_home, window, click, until, dialog):
    window.show_page("machine")
    until(lambda: button_for(window.machine, "Selftest", "CPU"))
    click(button_for(window.machine, "Selftest", "CPU"))
    until(lambda: "caught the engine that was wrong on purpose" in words(window.jobs))
    click(named(window.jobs, "Show the report"))
    assert "Control: caught" in dialog().text.toPlainText()
