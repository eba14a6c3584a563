"""The manual's commands work, its links lead somewhere, and its generated pages are current."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import start
from sdkiln.cli.parser import build_parser, join_sizes
from sdkiln_resources import PRACTICE_MODEL
from tests.support.app import ROOT
from tests.support.pictures import pixels
from tools import reference

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
START = ["python3", "installers/start.py"]


def commands_in(page, *beginning):
    lines = "".join(page.read_text("utf-8").split("```")[1::2]).splitlines()
    commands = (shlex.split(line, comments=True) for line in lines if line.startswith(" ".join(beginning)))
    return [words[len(beginning) :] for words in commands]


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(("name", "text"), reference.pages().items(), ids=["commands", "findings"])
def test_a_generated_page_is_current(name, text):
    assert (ROOT / "docs" / name).read_text("utf-8") == text, "Run: python -m tools.reference"


def test_every_command_parses():
    commands = [words for page in PAGES for words in commands_in(page, "sdkiln")]
    assert len(commands) > 20
    assert all(build_parser().parse_args(join_sizes(words)).run for words in commands)


def test_every_command_has_its_json_described():
    described = (ROOT / "docs/interfaces.md").read_text("utf-8")
    names = re.findall(r"(?m)^## sdkiln (.*)", reference.commands_page())
    assert [name for name in names if f"`{name}`" not in described] == []


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text("utf-8"))]
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), f"{page.name}: {link}"
        assert not anchor or anchor in anchors_in(target), f"{page.name}: {link}"
    assert set(PAGES[1:]) <= {ROOT / link for page, link in links if page == README}


def test_the_readmes_first_commands(app, demo):
    main_job, tests, window = commands_in(README, *START)
    assert " ".join([*START, *tests]) in (ROOT / ".ci/run").read_text().splitlines()
    assert window == []
    if not start.is_ready("app"):
        pytest.skip("the start script has not set this clone up")
    command = [sys.executable, START[1], *main_job, "--json"]
    run = subprocess.run(command, cwd=ROOT, env=app.environment, stdout=subprocess.PIPE, check=True, timeout=1800)
    assert json.loads(run.stdout)["check"]["status"] == "passed"


@pytest.mark.slow
def test_the_readmes_other_commands(app, tmp_path):
    import diffusers

    from tests.support.loras import write_lora

    model = shutil.copytree(PRACTICE_MODEL, tmp_path / "my-model.safetensors")
    write_lora(tmp_path / "style.safetensors", diffusers.StableDiffusionPipeline.from_pretrained(model))
    (tmp_path / "my_own_build.py").write_text("print('built')")
    (tmp_path / "build.log").write_text("torch.OutOfMemoryError: CUDA out of memory.")
    replies = {
        words[0]: app(*[sys.executable if word == "python" else word for word in words], cwd=tmp_path).ok()
        for words in commands_in(README, "sdkiln")
    }
    assert replies["export"].json["check"]["status"] == "passed"
    assert pixels(tmp_path / "keeper.png").shape == (768, 512, 3)
    assert (replies["watch"].json["outcome"], replies["explain"].codes[0]) == ("finished", "gpu-memory-full")
