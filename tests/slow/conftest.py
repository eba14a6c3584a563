import shutil
import subprocess
import sys

import pytest

from tests.support.app import App
from tests.support.checkpoints import SHARED


@pytest.fixture(scope="session")
def roomy(tmp_path_factory):
    """A folder for tens of gigabytes, which are given back whatever happens."""
    folder = tmp_path_factory.mktemp("full-size")
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def checkpoint(roomy):
    """A full-size single file with seeded random weights, by family."""
    if not SHARED.is_dir():
        pytest.skip("needs ../shared/checkpoints")

    def made(family):
        if not (path := roomy / f"{family}.safetensors").exists():
            subprocess.run([sys.executable, SHARED / "make_checkpoint.py", family, path], check=True)
        return path

    return made


@pytest.fixture
def fresh_app(roomy):
    """With a home of its own, which is emptied after the test."""
    yield App(roomy / "home")
    shutil.rmtree(roomy / "home", ignore_errors=True)
