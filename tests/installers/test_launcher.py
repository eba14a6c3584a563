"""A package's first run with the real uv, over an index of tiny wheels that stand in for the heavy ones."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from uv import find_uv_bin

import build
from sdkiln.system.locks import holding
from sdkiln.system.paths import home
from sdkiln_launcher.runtime import Runtime, app_home
from tests.support.app import wait_until
from tests.support.wheels import add_wheel

LIBRARIES = {
    "torch.py": "",
    "onnx.py": "",
    "onnxruntime.py": "",
    "diffusers.py": "UNet2DConditionModel = None",
    "transformers.py": "CLIPTextModel = None",
}
ECHO = "import json, sys, torch; print(json.dumps([{version!r}, *sys.argv[1:]]))"


@dataclass
class Package:
    folder: Path
    index: Path

    def release(self, version, libraries=LIBRARIES, published=True):
        shutil.rmtree(self.folder / "lib", ignore_errors=True)
        for wheel in self.folder.glob("*.whl"):
            wheel.unlink()
        if published:
            wheel = add_wheel(self.index, f"libraries=={version}", libraries)
            (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
        app = {"sdkiln/__main__.py": ECHO.format(version=version), "sdkiln/cli/main.py": ""}
        build.stage(self.folder, add_wheel(self.index, f"sdkiln=={version}", app), [f"libraries=={version}"])
        shutil.copy(find_uv_bin(), self.folder)
        return self

    def start(self, *arguments):
        command = [sys.executable, "-I", "-S", self.folder / "lib", *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, errors="replace")

    def __call__(self, *arguments):
        """The exit status, what was printed as JSON, and whether it set itself up."""
        process = self.start(*arguments)
        printed, said = process.communicate(timeout=90)
        return process.returncode, json.loads(printed or "null"), "Setting up" in said


@pytest.fixture
def package(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SDKILN_HOME", str(tmp_path / "Zoë's [home] #1"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "index").as_uri())
    return Package(tmp_path / "SD Kiln [é] #2", tmp_path / "index")


def test_only_the_first_start_sets_up_and_arguments_arrive_as_typed(package):
    words = ["generate", "--prompt", 'a "red" $HOME & %PATH% 家', ""]
    assert package.release("1")(*words) == (0, ["1", *words], True)
    assert package("jobs") == (0, ["1", "jobs"], False)
    assert not (Runtime(package.folder).folder / "downloads").exists()


def test_two_first_starts_share_one_set_up(package):
    package.release("1")
    outputs = [process.communicate(timeout=90) for process in (package.start(), package.start())]
    assert [json.loads(printed) for printed, _ in outputs] == [["1"], ["1"]]
    assert sum("Step 1" in said for _, said in outputs) == 1


def test_an_update_and_a_repair_wait_for_a_running_job(package):
    package.release("1")()
    package.release("2")
    home().mkdir(exist_ok=True)
    with holding(home() / "runner.lock"):
        assert package("jobs") == (0, ["1", "jobs"], False)
        assert "job is running" in package("--repair", "--json")[1]["findings"][0]["title"]
    assert package("jobs") == (0, ["2", "jobs"], True)


def test_an_update_that_fails_keeps_the_packages(package):
    package.release("1")()
    assert package.release("2", published=False)()[0] == 2
    assert [package()[0], len(list(Runtime(package.folder).environment.rglob("torch.py")))] == [2, 1]


def test_a_repair_mends_a_lost_file_and_one_that_fails_loses_nothing(package):
    package.release("1")()
    next(Runtime(package.folder).environment.rglob("torch.py")).unlink()
    assert package()[0] == 1
    assert package("--repair") == (0, ["1", "--version"], True)
    shutil.rmtree(package.index / "libraries")
    assert package("--repair")[0] == 2
    assert package() == (0, ["1"], False)


@pytest.mark.parametrize(
    ("release", "category", "advice"),
    [
        ({"published": False}, "version-mismatch", "not on offer"),
        ({"libraries": LIBRARIES | {"torch.py": "raise OSError('[WinError 126]')"}}, "missing-dependency", "C++"),
    ],
)
def test_a_failed_set_up_is_explained_and_tried_again(package, release, category, advice):
    status, printed, _ = package.release("1", **release)("demo", "--json")
    (finding,) = printed["findings"]
    assert (status, finding["category"]) == (2, category)
    assert advice in finding["fix"]
    assert not Runtime(package.folder).can_start()


@pytest.mark.parametrize("chosen", [None, "~/kiln", ' "elsewhere" '])
def test_the_launcher_and_the_app_agree_on_the_home(monkeypatch, chosen):
    monkeypatch.setenv("SDKILN_HOME", chosen or "")
    assert app_home() == home()


@pytest.fixture
def display(monkeypatch):
    pytest.importorskip("tkinter")
    if sys.platform == "win32":
        yield
        return
    if not shutil.which("Xvfb"):
        pytest.skip("needs Xvfb")
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-noreset"], stdout=subprocess.PIPE, text=True) as server:
        monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        yield
        server.terminate()


def drive(package, script):
    """In a process of its own, since Tk cannot outlive its display or be collected in another thread."""
    start = f"""
import sys, pathlib
sys.path.insert(0, sys.argv[1] + "/lib")
from sdkiln_launcher.progress_window import ProgressWindow, Runtime
window = ProgressWindow(Runtime(pathlib.Path(sys.argv[1])))
def when(condition, action):
    window.root.after(20, lambda: action() if condition() else when(condition, action))
{script}
print(window.run(False))
"""
    command = [sys.executable, "-I", "-S", "-c", start, package.folder]
    return subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout.splitlines()


def test_the_window_shows_a_failure_and_tries_again(package, display):
    libraries = package.release("1").index / "libraries"
    hidden = libraries.rename(libraries.with_name("hidden"))
    script = f"""
def mend():
    print(window.heading["text"], "libraries" in window.evidence.get("1.0", "end"))
    pathlib.Path({str(hidden)!r}).rename({str(libraries)!r})
    window.again.invoke()
when(window.again.winfo_ismapped, mend)
"""
    assert drive(package, script) == ["SD Kiln's packages could not be installed True", "True"]
    assert package() == (0, ["1"], False)


def test_cancel_ends_a_set_up_that_is_stuck(package, display, tmp_path):
    mark = tmp_path / "stuck"
    stuck = f"import os, time; open({str(mark)!r}, 'w').write(str(os.getpid())); time.sleep(600)"
    package.release("1", LIBRARIES | {"torch.py": stuck})
    script = (
        f"mark = pathlib.Path({str(mark)!r}); when(lambda: mark.exists() and mark.read_text(), window.leave.invoke)"
    )
    assert drive(package, script) == ["False"]
    wait_until(lambda: not psutil.pid_exists(int(mark.read_text())))
    assert not Runtime(package.folder).can_start()
