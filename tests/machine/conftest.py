import pytest

from tests.doubles.system_files import memory, write_files


@pytest.fixture
def machine(bare_app, tmp_path):
    """The app on a machine with these system files and this NVIDIA driver."""

    def made(files=None, driver=None):
        root = write_files(tmp_path / "root", memory(64) | (files or {}))
        return bare_app.with_variables(**(driver or {})).on_machine(root)

    return made
