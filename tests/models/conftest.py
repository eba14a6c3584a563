import pytest

from tests.support.checkpoints import tiny_pipeline


@pytest.fixture(scope="session")
def tiny_folders(tmp_path_factory, tiny_sdxl):
    """By family. `tiny_pipeline` makes the same pipelines again."""
    tiny_pipeline("sd15").save_pretrained(folder := tmp_path_factory.mktemp("models") / "tiny")
    return {"sd15": folder, "sdxl": tiny_sdxl[1]}
