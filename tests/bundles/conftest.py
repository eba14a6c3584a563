import pytest

from sdkiln.support.bundles import collectors


@pytest.fixture
def quick_machine(monkeypatch, tmp_path):
    """A home of its own, and no waiting for the real machine's probes."""
    monkeypatch.setenv("SDKILN_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(collectors, "hardware", lambda: {"hardware.json": {"driver": "580.1"}})
    monkeypatch.setattr(collectors, "packages", lambda: {"packages.json": {"tensorrt-rtx": "1.7.1.116"}})
    monkeypatch.setattr(collectors, "processes_of", lambda job: {})
