import os

import pytest
from hypothesis import settings

from sdkiln.system.qt import window_problem
from tests.support.app import App, kill_all, wait_until
from tests.support.checkpoints import tiny_pipeline

# Only the hardware tests see a real GPU, and no test sees the real Hugging Face unless it asks to.
_REAL_VARIABLES = {name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "HF_HUB_OFFLINE")}
os.environ.update(CUDA_VISIBLE_DEVICES="-1", HF_HUB_OFFLINE="1", ORT_DISABLE_TELEMETRY="1", QT_QPA_PLATFORM="offscreen")
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # or the idle threads of two tests' workers spin against each other
_WINDOW_PROBLEM = None if os.environ.get("CI") else window_problem()
pytest_plugins = [] if _WINDOW_PROBLEM else ["pytestqt.plugin"]
collect_ignore = ["gui"] if _WINDOW_PROBLEM else []

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the full-size models and long fault drills")


def pytest_terminal_summary(terminalreporter):
    if _WINDOW_PROBLEM:
        terminalreporter.write_line(f"The window was not tested: {_WINDOW_PROBLEM.title}. {_WINDOW_PROBLEM.fix}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    slow = [] if config.getoption("--slow") else [item for item in items if item.get_closest_marker("slow")]
    config.hook.pytest_deselected(items=slow)
    items[:] = [item for item in items if item not in slow]
    # A file's tests stay in one process, and all files that use the demo share one, so that it is built once.
    with_demo = {item.path for item in items if "demo" in item.fixturenames}
    for item in items:
        item.add_marker(pytest.mark.xdist_group("demo" if item.path in with_demo else item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def app(tmp_path_factory):
    """One home for the whole run, so that each graph is traced once. Its name is as awkward as a user's."""
    home = tmp_path_factory.mktemp("app") / "Zoë's [home] 家"
    os.environ["SDKILN_HOME"] = str(home)
    return App(home)


@pytest.fixture
def bare_app(tmp_path):
    """With an empty home of its own. Nothing that it starts may outlive the test."""
    app = App(tmp_path / "home")
    yield app
    try:
        wait_until(lambda: not app.processes(), 30)
    finally:
        kill_all(app.processes())


@pytest.fixture(scope="session")
def app_on_real_machine(app):
    return app.with_variables(**_REAL_VARIABLES)


@pytest.fixture(scope="session")
def network_log(tmp_path_factory):
    return tmp_path_factory.mktemp("network") / "attempts"


@pytest.fixture(scope="session")
def demo(app, network_log):
    """The reply of `sdkiln demo`. Tests must not change its export."""
    return app.offline(network_log)("demo").ok()


@pytest.fixture(scope="session")
def img2img_demo(app, demo):
    return app("demo", "--with", "img2img", "--size", "128x192,64x64-192x192").ok()


@pytest.fixture(scope="session")
def tiny_sdxl(tmp_path_factory):
    """A pipeline and its folder."""
    pipeline, folder = tiny_pipeline("sdxl"), tmp_path_factory.mktemp("models") / "tiny-xl"
    pipeline.save_pretrained(folder)
    return pipeline, folder
