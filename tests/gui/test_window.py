"""The window, driven by clicks, with real workers."""

from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QLabel

from tests.support.checkpoints import write_header
from tests.support.pictures import COLOURS

DEADLINE_MS = 600_000


def centre_colour(panel):
    image = panel.picture.pixmap.toImage()
    found = image.pixelColor(image.rect().center()).getRgb()[:3]
    return min(COLOURS, key=lambda name: sum(abs(a - b) for a, b in zip(found, COLOURS[name], strict=True)))


def drop(window, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path)])
    buttons = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, *buttons))


def test_one_click_to_a_checked_picture_then_a_prompt(qtbot, window, click, demo, tmp_path):
    form, panel = window.form, window.export_panel
    assert (form.model.text(), form.sizes.currentText(), form.target.currentData()) == ("practice", "128x192", "auto")
    form.more.click()
    form.out.setText(str(tmp_path))
    bar = []
    window.job_panel.bar.valueChanged.connect(bar.append)
    click(form.export)
    qtbot.waitUntil(panel.isVisible, timeout=DEADLINE_MS)
    assert panel.verdict.text().startswith("Checked")
    assert centre_colour(panel) == "red"
    assert "practice-model" in [finding.code for finding in panel.findings.findings]
    assert bar == sorted(bar)
    assert len(bar) > 2
    assert len(list(tmp_path.glob("*/manifest.json"))) == 1

    panel.form.prompt.setText("a blue square")
    click(panel.draw)
    qtbot.waitUntil(lambda: panel.isVisible() and "blue" in panel.caption.text(), timeout=DEADLINE_MS)
    assert centre_colour(panel) == "blue"


def test_a_dropped_lora_is_named_and_its_name_stays_text(qtbot, window, tmp_path):
    drop(window, write_header(tmp_path / "&lt;b&gt;bold.safetensors", {"lora_unet_x.lora_down.weight": [4, 4]}))
    qtbot.waitUntil(lambda: [f.code for f in window.form.model_findings.findings] == ["model-lora"])
    assert not window.form.export.isEnabled()
    labels = [label for label in window.findChildren(QLabel) if "bold" in label.text()]
    assert {label.textFormat() for label in labels} == {Qt.TextFormat.PlainText}


def test_a_bad_size_or_an_impossible_target_says_why(window):
    form = window.form
    form.sizes.setCurrentText("510x768")
    assert not form.export.isEnabled()
    assert "512x768" in form.size_note.text()
    form.sizes.setCurrentText("512 × 768")
    assert form.export.isEnabled()
    form.target.setCurrentIndex(form.target.findData("tensorrt-classic"))
    assert not form.export.isEnabled()
    assert "no GPU" in form.target_note.text()


def test_a_dropped_export_opens_with_its_verdict(window, demo):
    drop(window, demo.export)
    assert window.export_panel.isVisible()
    assert centre_colour(window.export_panel) == "red"
