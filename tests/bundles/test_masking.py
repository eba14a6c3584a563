"""Secrets planted in every source of a bundle are in no file of the zip."""

import html
import json
import random
import re
import string
import urllib.parse

import pytest

from sdkiln.support.bundles import collectors, making
from sdkiln.support.bundles.crashes import crash_log
from sdkiln.support.bundles.making import make_bundle
from sdkiln.support.bundles.masking import Masker
from sdkiln.support.bundles.saving import zipped
from sdkiln.system.paths import home
from sdkiln_backends.protocol.findings import Finding
from tests.bundles.jobs import members, written_job

pytestmark = pytest.mark.usefixtures("quick_machine")


class Planted:
    """Each value is random, and is recorded so that it can be looked for."""

    def __init__(self, seed):
        self.chance, self.values = random.Random(seed), []

    def word(self, letters=string.ascii_lowercase, length=9):
        self.values.append("".join(self.chance.choices(letters, k=length)))
        return self.values[-1]

    def name(self):
        return self.word(self.chance.choice([string.ascii_lowercase, "äöüéñabc", "家山川田中本"]))

    def key(self, length=34):
        return self.word(string.ascii_letters + string.digits, length)

    def address(self):
        first = self.chance.choice([3, 10, 172, 192, 203])
        self.values.append(".".join(map(str, [first, *self.chance.choices(range(20, 250), k=3)])))
        return self.values[-1]

    def lines(self):
        """What only its look gives away."""
        word, name, key, address = self.word, self.name, self.key, self.address
        return [
            f'File "/home/{name()}/sd/run.py", line 3',
            f"C:\\Users\\{name()} {name()}\\AppData\\x.dll and C:\\\\Users\\\\{name()}\\\\y",
            f"{word()}@{word()}:~$ ssh {word()}@{address()}",
            f"mail {word()}.{word()}@{word()}.example",
            f"no answer at {address()}, nor at http://{address()}:7860 or [fd00:{word('abcdef', 4)}::17]",
            f"hf_{key()} ghp_{key()} sk-{key()} AKIA{word(string.ascii_uppercase, 16)}",
            f"Authorization: Bearer {key(12)}",
            f'password={word()} API_KEY: {word()} --token {word()} "client_secret": "{word()} {word()}"',
            f"https://{word()}:{word()}@{word()}.example/simple?sig={word()}",
            f"-----BEGIN OPENSSH PRIVATE KEY-----\n{key(70)}\n{key(10)}\n-----END OPENSSH PRIVATE KEY-----",
            f"aws {word('0123456789abcdef', 40)} Nodename: {word()} on {word()}.internal",
            f"Negative prompt: {name()} {word()}, {word()}",
            f"run --prompt '{word()} {name()}' --steps 3 <lora:{word()}:0.8>",
            f"Loading D:\\sd\\{word()} {name()}.safetensors from models--{word()}--{word()}",
            f"\x1b[31mhf_\x1b[0m{key()}",
        ]


@pytest.mark.parametrize("seed", range(12))
def test_secrets_planted_in_every_source_are_in_no_file(seed, monkeypatch, tmp_path):
    plant = Planted(seed)
    user, host, far_user, far_host, token = plant.name(), plant.word(), plant.word(), plant.word(), plant.key(14)
    prompt, model, folder = f'{plant.name()} "{plant.word()}" & {plant.word()}', plant.name(), f"/data/{plant.word()}"
    known = [user, host, far_user, far_host, token, prompt, model, folder]
    spellings = (str, str.upper, json.dumps, repr, urllib.parse.quote)

    def text():
        lines = plant.lines() + [f"then {plant.chance.choice(spellings)(value)} again" for value in known]
        return "\n".join(plant.chance.sample(lines, len(lines))) + "\n"

    for name, value in {"USER": user, "HOME": folder, "MY_TOKEN": token, "UNLISTED": plant.word()}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{folder}/lib:/home/{plant.word()}/lib")
    monkeypatch.setattr("platform.node", lambda: host)
    monkeypatch.setattr(collectors, "hardware", lambda: {"hardware.json": {"no_gpu_reason": text()}})
    monkeypatch.setattr(collectors, "packages", lambda: (_ for _ in ()).throw(OSError(plant.lines()[0] + user)))
    header = json.dumps({"__metadata__": {"ss_tag_frequency": plant.word()}}).encode()
    (tmp_path / f"{model}.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    work = {
        "location": {"text": f"{tmp_path}/{model}.safetensors", "root": tmp_path, "entry": f"{model}.safetensors"},
        "settings": {"prompt": prompt, "negative_prompt": plant.word(length=7)},
        "on": f"{far_user}@{far_host}",
        "command": ["python", "--hf-token", plant.word(), f"{plant.word()} {plant.word()}", "--ckpt", plant.word()],
        "launch": {"variables": {"S3_SECRET": plant.word()}},
    }
    finding = Finding("worker-failed", "unknown", f"{model} failed on {host}", text(), text())
    job = written_job(work, f"Export {model} for {prompt[:14]}…", finding, text(), label=prompt)
    (job.folder / "logs-1").mkdir()
    crash_log().parent.mkdir()
    names = ("logs/stacks.txt", "logs/build-command.txt", "logs/build-log-neuron-cc.txt", "logs-1/build.log")
    for path in (*(job.folder / name for name in names), home() / "runner.log", crash_log()):
        path.write_text(text(), "utf-8")
    (job.folder / "request.json").write_text(plant.word())

    files = members(zipped(make_bundle(job)))

    assert {f"job/{name}" for name in names} | {"model.json", "app/crash.log", "app/runner.log"} <= files.keys()
    for name, held in files.items():
        plain = urllib.parse.unquote(html.unescape(name + held)).lower()
        forms = {form.lower() for value in plant.values if len(value) > 4 for form in (value, json.dumps(value)[1:-1])}
        leaks = [plain[max(0, at - 40) : at + 40] for form in forms if (at := plain.find(form)) >= 0]
        assert not leaks, (name, leaks)
    assert json.loads(files["bundle.json"])["findings"][0]["code"] == "worker-failed"


@pytest.mark.parametrize(
    "line",
    [
        "TensorRT 10.13.3.9",
        "we have 10.13.3.9 and 1.7.1.116 here",
        "tensorrt-cu12==10.20.1.4 nvidia-cudnn-cu12 9.10.2.21",
        "expecting library version 10.21.0.3 got 10.22.0.7, libnvinfer.so.10.21.0.3",
        "neuronx-cc 2.21.33363.0+82129205, torch-neuronx 2.8.0.2.10.16998, Driver version: 2.17.17.0",
        "Running on http://127.0.0.1:7860, see https://github.com/NVIDIA/TensorRT/issues/4468",
        "12:30:45 c10::Dead::cafe std::bad_alloc nvinfer1::rt::add",
        'File "/opt/venv/lib/python3.11/site-packages/torch/_inductor/runtime/triton_heuristics.py", line 9',
        "undefined symbol: _ZN3c104cuda29c10_cuda_check_implementationEiPKcS2_ib",
        "StableDiffusionXLControlNetImg2ImgPipeline wrote unet/model.onnx, tokens: 77",
        "/down_blocks/attentions/0/transformer_blocks/0/attn1/MatMul_output_0 got prompt",
    ],
)
def test_what_support_needs_survives(line):
    masker = Masker(b"key", ["1.7.1.116"])
    masker.study(line)
    assert masker.mask(line) == line


def test_an_address_that_looks_like_a_version_is_masked():
    assert "10.13" not in Masker(b"key").mask("http://10.13.3.9/x, host 10.13.3.9 and 10.13.3.9:22")


def test_one_name_has_one_stand_in_in_every_file_and_bundle():
    job = written_job(title="by quillon", log="/home/quillon/x\n/home/other-one/x\n")
    first, second = make_bundle(job), make_bundle(job)
    one, other = re.findall(r"USER_\w+", first.files["job/logs/build.log"])
    assert one != other
    assert first.index.title == second.index.title == f"by {one}"


def test_a_user_named_like_our_own_words_leaves_the_journal_readable(monkeypatch):
    monkeypatch.setenv("USER", "failed")
    assert make_bundle(written_job()).view().state == "failed"


def test_what_cannot_be_masked_is_left_out_and_listed(monkeypatch):
    class Choking(Masker):
        def mask(self, value):
            if value == "poison":
                raise ValueError(value)
            return super().mask(value)

    monkeypatch.setattr(making, "Masker", Choking)
    bundle = make_bundle(written_job(log="poison"))
    assert [gap.part for gap in bundle.index.left_out] == ["job/logs/build.log"]
    assert "poison" not in "".join(bundle.files.values())


def test_without_the_recipe_no_log_goes_in():
    job = written_job(log="a quiet harbour at dawn")
    (job.folder / "job.json").write_text("{")
    bundle = make_bundle(making.latest_job())
    assert bundle.index.findings[0].category == "device-memory"
    assert [gap.part for gap in bundle.index.left_out] == ["recipe", "journal and logs"]
    assert "harbour" not in "".join(bundle.files.values())


def test_another_jobs_prompt_in_the_apps_own_log_is_masked():
    written_job({"settings": {"prompt": "a quiet harbour"}})
    (home() / "runner.log").write_text("ValueError: a quiet harbour")
    assert make_bundle(written_job()).files["app/runner.log"].startswith("ValueError: PROMPT_")


def test_a_cards_name_in_a_nested_plan_is_not_taken_for_a_models():
    bundle = make_bundle(written_job({"export": {"host": {"gpus": [{"name": "NVIDIA A100"}]}}}))
    assert "NVIDIA A100" in bundle.files["job/job.json"]
