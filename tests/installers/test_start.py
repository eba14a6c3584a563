"""The start script, and what is said when the window cannot open."""

import json
import shutil
import subprocess
import sys

import pytest

from sdkiln.system import qt
from tests.support.app import ROOT, App

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can lack a display or Qt's libraries")


@on_linux
def test_no_display(app):
    headless = app.with_variables(DISPLAY=None, WAYLAND_DISPLAY=None, QT_QPA_PLATFORM=None)
    reply = App.finish(headless.start_plain("--json"))
    assert (reply.status, reply.codes) == (2, ["display-missing"])
    assert "demo" in reply.finding["fix"]


@on_linux
def test_missing_libraries_are_named_with_their_packages(monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    monkeypatch.setenv("DISPLAY", ":77")
    monkeypatch.setattr(qt, "_loads", lambda library: "cursor" not in library and "EGL" not in library)
    assert "sudo apt install libegl1 libxcb-cursor0`" in qt.window_problem().fix


def test_a_failed_set_up_is_explained_and_not_marked_ready(app, tmp_path):
    shutil.copytree(ROOT / "installers", tmp_path / "installers")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / "installers/pins/app.txt").write_text("torch==0.0.0\n")
    command = [sys.executable, "-I", "-S", tmp_path / "installers/start.py", "demo", "--json"]
    no_index = app.with_variables(PIP_NO_INDEX="1", PIP_CONSTRAINT="").environment
    run = subprocess.run(command, env=no_index, capture_output=True, text=True, check=False)
    assert run.returncode == 2
    assert json.loads(run.stdout)["findings"][0]["title"] == "SD Kiln's packages could not be installed"
    assert not list(tmp_path.glob(".venv/*.stamp"))
