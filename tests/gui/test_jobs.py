"""Stalls, cancel, resume, rejoining and the cache, by clicks."""

import pytest
from PySide6.QtWidgets import QPlainTextEdit

from sdkiln.jobs.listing import list_jobs
from sdkiln.system.processes import command_line
from sdkiln.system.settings import read_settings
from tests.support.drills import command

DEADLINE_MS = 120_000


@pytest.fixture(autouse=True)
def _own_home(bare_app, monkeypatch):
    monkeypatch.setenv("SDKILN_HOME", str(bare_app.home))


@pytest.fixture
def watch(qtbot, click):
    def started(window, words, stall):
        dialog = window.ask_for_command()
        dialog.command.setText(command_line(*words))
        dialog.limits.stall.setText(stall)
        click(dialog.start)
        qtbot.waitUntil(window.job_panel.isVisible, timeout=DEADLINE_MS)
        return window.job_panel

    return started


def test_a_stall_asks_and_is_stopped_only_when_told(qtbot, window, watch, click, bare_app):
    panel = watch(window, command("dots"), "1 s")
    qtbot.waitUntil(panel.question.isVisible, timeout=DEADLINE_MS)
    assert panel.verdict.text().startswith("Stuck")
    assert panel.output.toPlainText().startswith("...")
    assert "# blocks: dots" in panel.show_stacks().findChild(QPlainTextEdit).toPlainText()
    click(panel.keep_waiting)
    qtbot.waitUntil(panel.question.isHidden, timeout=DEADLINE_MS)
    qtbot.wait(2000)
    qtbot.waitUntil(panel.question.isVisible, timeout=DEADLINE_MS)  # it asks again later
    assert bare_app.processes("drills.py")
    click(panel.cancel)
    qtbot.waitUntil(panel.resume.isVisible, timeout=DEADLINE_MS)
    assert not bare_app.processes("drills.py")


def test_a_stuck_job_is_stopped_once_its_window_closes(qtbot, window, watch):
    qtbot.waitUntil(watch(window, command("sleep"), "1").question.isVisible, timeout=DEADLINE_MS)
    window.close()
    qtbot.waitUntil(lambda: list_jobs()[0].state == "failed", timeout=DEADLINE_MS)


def test_a_job_outlives_its_window_and_can_be_cancelled_and_resumed_in_the_next(qtbot, open_window, click):
    first = open_window()
    click(first.form.export)
    qtbot.waitUntil(lambda: "left" in first.job_panel.outlook.text(), timeout=DEADLINE_MS)
    first.close()
    second = open_window()
    panel = second.job_panel
    qtbot.waitUntil(
        lambda: "PyTorch" in panel.activity.text() and "Memory" in panel.resources.text(), timeout=DEADLINE_MS
    )
    click(panel.cancel)
    qtbot.waitUntil(panel.resume.isVisible, timeout=DEADLINE_MS)
    qtbot.waitUntil(lambda: [job.state for job in second.job_list.summaries] == ["cancelled"], timeout=DEADLINE_MS)
    second.form.limits.memory.setText("50 MB")
    click(panel.resume)
    qtbot.waitUntil(lambda: [f.code for f in panel.findings.findings] == ["memory-limit"], timeout=DEADLINE_MS)
    assert panel.steps.topLevelItem(0).text(2) == "reused"


def test_the_cache_limit(qtbot, window, click):
    dialog = window.show_cache()
    dialog.limit.setText("much")
    click(dialog.set_limit)
    qtbot.waitUntil(dialog.refusal.isVisible)
    dialog.limit.setText("3 GB")
    click(dialog.set_limit)
    qtbot.waitUntil(lambda: dialog.usage.text().endswith("3.0 GiB"))
    assert read_settings().cache_limit_bytes == 3 << 30
