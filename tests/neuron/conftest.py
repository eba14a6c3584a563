import pytest

from tests.doubles.system_files import instance, write_files
from tests.support.app import App
from tests.support.neuron import neuron_python, with_compiler


@pytest.fixture(scope="session")
def python():
    return neuron_python()


@pytest.fixture(scope="session")
def inf2(tmp_path_factory, python):
    """An inf2.8xlarge with a home of its own, whose name would make optimum-neuron add flags and a shell choke."""
    folder = tmp_path_factory.mktemp("inf2")
    return App(folder / "my unet $(vae) lcm").on_machine(write_files(folder / "root", instance("inf2.8xlarge")))


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "compiler-runs"


@pytest.fixture(scope="session")
def portrait(inf2, python, tmp_path_factory):
    """The practice model, under a compiler that fails every VAE encoder, and the file of that compiler's runs."""
    runs = tmp_path_factory.mktemp("portrait") / "runs"
    app = with_compiler(inf2, runs, {"component": "vae_encoder", "does": "fail"})
    return app("demo", "--python", python, "--size", "64x96").ok(), runs
