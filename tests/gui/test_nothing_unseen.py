"""Nothing changes the build unseen, and what cannot be read is told."""

import shutil

from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractSpinBox, QComboBox, QScrollArea, QSlider

from sdkiln.gui.widgets import scrolling
from sdkiln.models.adjustments import Adjustments
from sdkiln_resources import PRACTICE_MODEL
from tests.bundles.jobs import written_job
from tests.gui.driving import codes, words
from tests.gui.test_adjustments import lora_file
from tests.support.checkpoints import VAE_FILE


def turn_wheel_over(widget):
    window = widget.window()
    QTest.wheelEvent(window.windowHandle(), QPointF(widget.mapTo(window, widget.rect().center())), QPoint(0, -120))


def test_the_wheel_scrolls_the_page_unless_the_box_has_the_focus(window, until, tmp_path):
    page = window.export
    page.adjustments.loras.add(lora_file(tmp_path / "ink.safetensors", "text_model_encoder_layers_0_self_attn_q_proj"))
    for panel in (page.adjustments, page.coverage, page.advanced):
        panel.unfold(True)
    area, before = page.findChild(QScrollArea), page.request()
    boxes = [box for kind in (QComboBox, QAbstractSpinBox) for box in page.findChildren(kind) if box.isVisible()]
    until(lambda: area.verticalScrollBar().maximum() > 200)
    assert len(boxes) > 6
    for box in boxes:
        area.ensureWidgetVisible(box)
        scrolled = area.verticalScrollBar().value()
        turn_wheel_over(box)
        assert area.verticalScrollBar().value() > min(scrolled, area.verticalScrollBar().maximum() - 1)
    assert page.request() == before

    area.ensureWidgetVisible(page.adjustments.prediction)
    page.adjustments.prediction.setFocus(Qt.FocusReason.TabFocusReason)
    turn_wheel_over(page.adjustments.prediction)
    assert page.adjustments.chosen.prediction == "epsilon"

    qt_own = scrolling(slider := QSlider(value=50))
    qt_own.show()
    qt_own.setFocus()
    turn_wheel_over(slider)
    assert slider.value() == 50


def test_overrides_end_with_their_model_but_a_vae_that_comes_with_it_stays(window, until, tmp_path):
    page, panel = window.export, window.export.adjustments
    panel.prediction.setCurrentText("v-prediction")
    panel.clip_skip.setCurrentText("2")
    panel.distilled.setCurrentText("LCM")
    page.model.choose("practice")
    assert panel.chosen.prediction == "v_prediction"

    page.take_files([PRACTICE_MODEL / VAE_FILE, shutil.copytree(PRACTICE_MODEL, tmp_path / "other")])
    until(lambda: page.model.usable and page.model.text.endswith("other"))
    assert panel.chosen == Adjustments(vae=str(PRACTICE_MODEL / VAE_FILE))
    assert "the new model's own" in window.toast.text()


def test_damaged_files_are_told_of_and_survive_the_window(own_home, window, until, dialog):
    (settings := own_home.home / "settings.json").write_text(typed := '{"appearance": "Dark", "notify": false,}')
    (own_home.home / "machines.json").write_text('{"machines": [{"adress": "box"}]}')
    (job := written_job()).order_file.write_text('{"version": 1, "ki')
    window.tell_of_unreadable_settings()
    assert all(part in words(dialog()) for part in ('"Dark"', "line 1 column 40", '"adress"'))
    dialog().close()

    window.show_page("jobs")
    until(lambda: codes(window.jobs.panel.refusal) == ["job-damaged"])
    assert (window.jobs.panel.job, window.jobs.panel.retry.isVisible()) == (job, False)
    window.close()
    assert settings.read_text() == typed
