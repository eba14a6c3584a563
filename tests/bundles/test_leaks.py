"""Each line hides its private part, and keeps what support needs."""

import os
import re
import sys
import time

import pytest

from sdkiln.jobs.fingerprints import keep_fingerprints
from sdkiln.remote.machines import Machine
from sdkiln.remote.ssh import explain_ssh
from sdkiln.support.bundles import making
from sdkiln.support.bundles.making import make_bundle
from sdkiln.support.bundles.masking import Masker
from sdkiln_backends.protocol.findings import Finding
from tests.bundles.jobs import GPU_FULL, written_job

pytestmark = pytest.mark.usefixtures("quick_machine")

# What stands between « and » must go, and the rest must stay.
LINES = r"""
C:/Users/«Ada Quillon»/sd/run.py
/mnt/c/Users/«ada quillon»/sd/run.py
cwd is C:\Users\«Ada van Quillon» and it is full
file:///C:/Users/«Ada%20Quillon»/x
C:\Users\«Ada O'Quillon»\x
/home/«Ada Quillon»/x
D:\OneDrive - «Quillon Works»\sd
launch.py --ngrok «zorblat» --xformers
sshpass -p «zorblat» ssh -p 2222 box
sshpass -p'«zor blat»' ssh box
Command '['sshpass', '-p', '«zorblat»', 'ssh']' returned 5
wandb login --relogin «zorblat»
wandb.login(key="«zorblat»")
ngrok config add-authtoken «zorblat»
docker login -u me -p «zorblat» --debug
mysql -u me -p«zorblat» db
unzip -P «zorblat» a.zip
aws configure set aws_secret_access_key «zorblat»
echo «zorblat» | sudo -S apt update
tailscale up --authkey «zorblat»
train.py --tracker «k3j9x0q2m7w1z8p4» --steps 3
POST https://«hooks.slack.com»/«services/T01/B02/zorblat» gave 404
POST https://«discord.com»/api/webhooks/«123/zorblat» gave 404
https://«api.telegram.org»/bot«1234567:zorblat»/sendMessage
https://«ci.example.net»/run/«k3j9x0q2m7w1»/start
Pool(host='«hooks.slack.com»', port=443): Max retries exceeded with url: /«services/T01/B02/zorblat» (Caused by
connect(pwd=«zorblat» port=5)
Server=db;Pwd=«zorblat»;Timeout=5
ssh -p 22 -i «/keys/zorblat» box
Load key "«/keys/zorblat»": bad permissions
~/.ssh/«zorblat» is unprotected
Linux «zorblat» 6.8.0-45-generic #45-Ubuntu SMP x86_64
uname_result(system='Linux', node='«zorblat»', release='6.8')
Mar  4 10:11:12 «zorblat» kernel: Out of memory: Killed process 77
2026-03-04T10:11:12.5+01:00 «zorblat» systemd-oomd[77]: Killed
«zorblat»:812:812 [0] NCCL INFO Bootstrap
Host Name:     «ZORBLAT»
pipe(negative='«zorblat, blurry»', steps=3)
{"negative": "«zorblat»", "positive": "«quillon at dawn»"}
draw.py --negative "«zorblat, blurry»" --steps 3
UserWarning: A prompt has 80 tokens. Left out of the prompt: «zorblat , quince»
""".strip().split("\n")


def masked(text):
    (masker := Masker(b"key")).study(text)
    return masker.mask(text)


@pytest.mark.parametrize("line", LINES)
def test_the_private_part_goes_and_the_rest_stays(line):
    kept = re.split("«.*?»", line)
    assert re.fullmatch(r"[A-Z]+_[0-9a-f]{6}".join(map(re.escape, kept)), masked(re.sub("[«»]", "", line)))


@pytest.mark.parametrize(
    ("elsewhere", "evidence"),
    [
        ("https://files.example.org/a https://download.example.com/b", "download failed, 3 files missing"),
        ("https://cdn.example.org https://mirror.example.org", "the cdn and its mirror timed out"),
        ("Loading /sd/last.ckpt and /sd/best.pt", "Traceback (most recent call last): best tactic"),
        ("/media/disk/sd and /home/cache/x", "disk full, cache cleared"),
        ("Invalid token: authentication is needed", "authentication failed"),
        ("", "token: expired, host: unreachable, user: unknown, --token is required"),
        ("", "PWD=/opt/sd Linux version 6.8.0, Linux x86_64 6.8.0"),
        ("", "Mar  4 10:11:12 ERROR builder: dimension is negative: -3"),
        ("", "ssh -p 2222 box; mkdir -p out; pip install -i index; /certifi/cacert.pem; ~/.ssh/config"),
        ("", "--shapes 512x768x1024x2048 --precision float8_e4m3fn_scaled --target StableDiffusionXLPipeline"),
        ("", "https://github.com/NVIDIA/TensorRT/tree/release/demo/StableDiffusion3/sm89-cuda12-x64"),
    ],
)
def test_a_private_name_that_is_a_word_leaves_the_evidence_alone(elsewhere, evidence):
    assert masked(f"{elsewhere}\n{evidence}").split("\n")[1] == evidence


def test_a_name_that_is_no_word_is_masked_wherever_it_stands():
    text = masked("https://zorblat.example.org C:/Users/Ada Quillon/x\nzorblat is down, says Quillon")
    assert "zorblat" not in text
    assert "Quillon" not in text


def everything(job):
    return "\n".join(make_bundle(job).files.values())


@pytest.mark.parametrize(
    "words", ["sshpass -p zorblat ssh", "wandb login zorblat", "a --ngrok zorblat", "a --neg zorblat"]
)
def test_a_secret_among_a_watched_commands_words(words):
    assert "zorblat" not in everything(written_job({"command": words.split()}, words, log="got zorblat"))


def test_the_path_of_an_ssh_key():
    machine = Machine("box", identity="/srv/my keys/zorblat")
    finding = explain_ssh(machine, 255, f"no such identity: {machine.identity}\nPermission denied (publickey)").finding
    text = everything(written_job({"machine": machine}, finding=finding))
    assert "ssh-key-refused" in text
    assert "zorblat" not in text
    assert "my keys" not in text


def test_the_cut_end_of_a_prompt_is_known_by_its_findings_code():
    cut = Finding("prompt-cut", "shape-out-of-range", "A prompt has 80 tokens", "In any words: zorblat , quince")
    assert "zorblat" not in everything(written_job(finding=cut))


def test_a_secret_that_only_the_jobs_shell_had(bare_app):
    script = "import os; print('using', os.environ['MY_TOKEN'] + 'x'); exit(1)"
    job = bare_app.with_variables(MY_TOKEN="zorblat/9").watch(sys.executable, "-c", script, stall=60).json["job"]
    bundle = make_bundle(making.latest_job())
    assert bundle.files["job/logs/command.log"].startswith("using SECRET_")
    assert "zorblat" not in "".join(bundle.files.values())
    assert not any(b"zorblat" in path.read_bytes() for path in (bare_app.home / "jobs" / job).glob("*.json"))


def test_the_secrets_of_every_attempt_in_any_spelling():
    job = written_job(log="first zorblat%2F9 then quillon-7")
    keep_fingerprints(job, {"A_SECRET": "zorblat/9", "PATH": os.defpath})
    keep_fingerprints(job, {"GH_PAT": "quillon-7"})
    assert make_bundle(job).files["job/logs/build.log"].count("SECRET_") == 2


def test_the_verdict_outlasts_the_deadline(monkeypatch):
    judge = making.judge_job
    monkeypatch.setattr(making, "judge_job", lambda job: time.sleep(0.1) or judge(job))
    assert make_bundle(written_job(), seconds=0).index.findings == [GPU_FULL]
