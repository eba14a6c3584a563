"""From a fresh install to a checked export, over the doubles, by nothing but the commands that the app prints."""

import os
import re
import shlex
import shutil
import sys

import pytest

from sdkiln.environments.sets import version_sets
from tests.doubles.gpu import GIB, Settings
from tests.doubles.system_files import instance, memory, ubuntu, write_files
from tests.support.app import ROOT, App, manifest_of
from tests.support.checkpoints import needs_real_layouts, real_layout, write_header
from tests.support.confinement import on_linux
from tests.support.neuron import neuron_python
from tests.support.sshd import NAME, Server
from tests.support.wheels import Index, add_wheel

pytestmark = [pytest.mark.slow, on_linux]
SITE = ROOT / "tests" / "doubles" / "site"
SMALL = ("--size", "64x96")
RTX_4090_ON_560 = Settings(driver="560.35.03", cuda=12060)
RTX_5090_ON_570 = Settings("NVIDIA GeForce RTX 5090", (12, 0), 32 * GIB, "570.86.16", 12080)
A100_ON_525 = Settings("NVIDIA A100-SXM4-40GB", (8, 0), 40 * GIB, "525.60.13", 12000, "10.6.0")


@pytest.fixture
def index(tmp_path):
    server = Index(tmp_path / "index")
    yield server
    server.stop()


@pytest.fixture
def nvidia(bare_app, index):
    """A machine with that card. The doubles reach it only inside the wheels that it installs."""
    cuda = {path.relative_to(SITE).as_posix(): path.read_text() for path in SITE.glob("cuda/**/*.py")}
    for target, module in (("tensorrt-rtx", "tensorrt_rtx.py"), ("tensorrt-classic", "tensorrt.py")):
        for pinned in version_sets(target, 12):
            first, *others = pinned.packages
            add_wheel(index.folder, first, {module: (SITE / module).read_text()})
            for pin in others:
                add_wheel(index.folder, pin, cuda if pin.startswith("cuda-bindings") else {})

    def made(card):
        variables = {**index.variables, **card.nvml_variables(), **card.as_variable()}
        return bare_app.with_variables(PYTHONPATH=str(ROOT), **variables)

    return made


@pytest.fixture
def aws_index(index):
    """Its optimum-neuron lends a new environment the real one, with the stand-ins beneath it."""
    python = neuron_python()
    site = next(python.parents[1].glob("lib/*/site-packages"))
    compiler = (python.parent / "neuronx-cc").read_text()
    lent = {"lent.pth": f"{site}\n", "optimum_neuron-0.4.5.data/scripts/neuronx-cc": compiler}
    for pin in version_sets("neuron", 13)[0].packages:
        name, _, version = pin.replace("[neuronx]", "").partition("==")
        add_wheel(index.folder, f"{name}=={version or '0.5.1'}", lent if name == "optimum-neuron" else {})
    return index


def offered(reply):
    """The first command in the first finding."""
    return shlex.split(re.search(r"(?m): sdkiln (.+)$", reply.finding["fix"])[1])


def set_up(app, reply, root):
    """Follows the first finding, and installs the system's packages that are then asked for under `root`."""
    command, asked, installed = offered(reply), [], "environments/*/files/lib/*/site-packages/lent.pth"
    before = set(app.home.glob(installed))
    while (attempt := app(*command)).codes[:1] == ["system-libraries-missing"]:
        assert set(app.home.glob(installed)) == before
        packages = re.search(r"(?m)^sudo apt-get install -y (.+)$", attempt.finding["fix"])[1].split()
        assert not set(packages) & set(asked)
        write_files(root, ubuntu(*packages))
        asked += packages
    attempt.ok()
    return asked


def assert_checked(reply, target):
    assert (reply.ok().json["check"]["status"], manifest_of(reply.export)["recipe"]["target"]) == ("passed", target)
    assert [each["title"] for each in reply.json["findings"] if each["severity"] != "info"] == []


@pytest.mark.parametrize(
    ("card", "environment", "target"),
    [
        (RTX_4090_ON_560, r"tensorrt-rtx-1\.7.*-cu12", "tensorrt-rtx:sm_89"),
        (RTX_5090_ON_570, r"tensorrt-rtx-1\.7.*-cu12", "tensorrt-rtx:sm_120"),
        (A100_ON_525, r"tensorrt-classic-10\.6\.0-cu12", "tensorrt-classic:sm_80"),
    ],
    ids=["4090-on-560", "5090-on-570", "a100-on-525"],
)
def test_a_card_that_needs_one_download(nvidia, card, environment, target):
    app = nvidia(card)
    first = app("demo", *SMALL).ok()
    assert manifest_of(first.export)["recipe"]["target"] == "cpu"
    assert first.finding["title"] == f"{card.name} is not set up yet, so this export is for the CPU"
    assert re.fullmatch(environment, app(*offered(first)).ok().json["environment"])
    assert_checked(app("demo", *SMALL), target)


@pytest.mark.parametrize(
    ("card", "target"),
    [(Settings(), "tensorrt-rtx:sm_89"), (Settings("NVIDIA GeForce RTX 2060", (7, 5), 6 * GIB), "tensorrt-rtx:sm_75")],
    ids=["4090-on-580", "2060"],
)
def test_a_card_that_the_install_already_serves(nvidia, index, card, target):
    app = nvidia(card).with_variables(PYTHONPATH=os.pathsep.join(map(str, (SITE, ROOT))))
    assert_checked(app("demo", *SMALL), target)
    assert not index.asked.is_set()


@pytest.mark.parametrize(("answer", "target"), [("\n", "tensorrt-rtx"), ("n\n", "cpu")])
def test_a_terminal_asks_first(nvidia, answer, target):
    app, (keyboard, terminal) = nvidia(RTX_4090_ON_560), os.openpty()
    os.write(keyboard, answer.encode())
    process = app.start_plain("demo", *SMALL, "--no-check", stdin=terminal, stdout=terminal)
    os.close(terminal)
    said = process.stderr.read()
    process.communicate()
    os.close(keyboard)
    assert (process.returncode, "RTX 4090 is not set up yet. It needs TensorRT-RTX" in said) == (0, True)
    (export,) = app.home.glob("exports/[!.]*")
    assert manifest_of(export)["recipe"]["target"].startswith(target)


def test_an_inf2_8xlarge(bare_app, aws_index, tmp_path):
    root = write_files(tmp_path / "root", instance("inf2.8xlarge") | ubuntu("libcrypt1"))
    app = bare_app.with_variables(**aws_index.variables).on_machine(root)
    first = app("demo", *SMALL).ok()
    assert first.finding["title"] == "Inferentia2 is not set up yet, so this export is for the CPU"
    assert {"aws-neuronx-runtime-lib", "libxml2", "libarchive13"} <= set(set_up(app, first, root))

    assert_checked(reply := app("demo", *SMALL), "neuron")
    samples = [event["sample"] for event in app.events(reply.json["job"]) if event["type"] == "sample"]
    assert samples[-1]["device_memory_total"] == 32 * GIB
    assert any("WalrusDriver" in log.read_text() for log in app.home.glob("jobs/*/logs/prove-log-neuron-cc.txt"))


@pytest.fixture
def two_machines(aws_index, tmp_path):
    """The app on a machine with the first files, which reaches one with the second. Returns it and both roots."""
    servers = []

    def made(near_files, far_files):
        near, far = (
            write_files(tmp_path / name, files | ubuntu()) for name, files in (("a", near_files), ("b", far_files))
        )
        (folder := tmp_path / "server").mkdir()
        servers.append(Server(folder, **aws_index.variables, **App(folder).on_machine(far).variables))
        app = App(tmp_path / "near").with_variables(**aws_index.variables).on_machine(near)
        return servers[0].reached_from(app, tmp_path / "ssh"), near, far

    yield made
    for server in servers:
        server.close()
        shutil.rmtree(server.app.home, ignore_errors=True)


@needs_real_layouts
def test_an_inf2_xlarge_compiles_on_a_second_machine(two_machines, tmp_path):
    app, small, large = two_machines(instance("inf2.xlarge"), memory(128))
    model = write_header(tmp_path / "sd15.safetensors", real_layout("sd15"))  # the practice model would fit
    set_up(app, app("plan", model), small)

    refused = app("export", model)
    assert (refused.status, refused.codes[0], "--on HOST" in refused.finding["fix"]) == (2, "neuron-host-small", True)
    set_up(app, app("plan", model, "--on", NAME), large)
    assert app("plan", model, "--on", NAME).ok().json["target"] == "neuron"

    assert_checked(reply := app("demo", *SMALL, "--on", NAME), "neuron")
    assert "check-here" in app.steps_run(reply)


def test_a_large_machine_checks_on_an_inf2_xlarge(two_machines):
    app, large, small = two_machines(memory(128), instance("inf2.xlarge"))
    command = ("demo", *SMALL, "--check-on", NAME)
    for code, root in (("checker-not-ready", small), ("neuron-missing", large)):
        refused = app(*command)
        assert refused.codes == [code]
        set_up(app, refused, root)

    assert_checked(reply := app(*command), "neuron")
    assert reply.json["check"]["device"] != "CPU"
    assert (reply.export / "check" / "64x96.png").exists()
    assert app("show", reply.export).ok().json["check"]["status"] == "passed"


def test_the_real_stub_of_classic_tensorrt_behind_a_firewall(bare_app, index):
    """PyPI's own stub, whose download goes to an index that has nothing."""
    variables = {**A100_ON_525.nvml_variables(), "WHEEL_STUB_PIP_INDEX_URL": index.url}
    if sys.version_info >= (3, 13) or shutil.disk_usage(bare_app.home.parent).free < 6 * 10**9:
        pytest.skip("needs Python 3.12 or earlier, and room for the set")
    reply = bare_app.with_variables(**variables)("env", "install", "tensorrt")
    assert (reply.status, reply.codes[0], index.asked.is_set()) == (1, "install-offline", True)
    assert "WHEEL_STUB_PIP_INDEX_URL" in reply.finding["fix"]
    assert "Traceback" not in reply.finding["evidence"]
