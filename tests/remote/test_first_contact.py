"""What goes wrong on the way to a new cloud machine, against a real OpenSSH server on loopback."""

import contextlib
import shutil

import pytest

from sdkiln.actions.jobs import move_job
from sdkiln.jobs.job import create_job
from sdkiln.jobs.supervision.limits import Limits
from sdkiln.remote.link import Link
from sdkiln.remote.machines import Machine, parse_machine
from sdkiln.remote.orders import RemoteOrder
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.manifest import read_manifest
from tests.support.app import wait_until
from tests.support.checkpoints import altered_practice_model
from tests.support.hub import Hub
from tests.support.sshd import NAME, Server, make_key


@pytest.fixture
def serve(bare_app, tmp_path, monkeypatch):
    """Starts a server, which this process's ssh then knows. Returns it and the app that reaches it."""
    with contextlib.ExitStack() as started:

        def serving(**settings):
            (tmp_path / "server").mkdir()
            server = started.enter_context(contextlib.closing(Server(tmp_path / "server", **settings)))
            app = server.reached_from(bare_app, tmp_path / "ssh")
            monkeypatch.setenv("PATH", app.variables["PATH"])
            return server, app

        yield serving


def refusal(typed=NAME):
    with pytest.raises(KilnError) as refused, contextlib.closing(Link(parse_machine(typed))) as link:
        link.greet()
    return refused.value.finding


def add_host(tmp_path, name, **settings):
    """Adds a host to ssh's config, with the server's settings and these."""
    config = (tmp_path / "ssh" / "config").read_text()
    own = "".join(f"{key} {value}\n" for key, value in settings.items())
    (tmp_path / "ssh" / "config").write_text(config + config.replace(f"Host {NAME}\n", f"Host {name}\n{own}", 1))


def test_a_cloud_images_word_on_the_user_is_heeded(serve):
    server, _ = serve(
        config="""ForceCommand echo 'Please login as the user "ubuntu" rather than the user "root".'; exit 142"""
    )
    finding = refusal(f"ssh -i {server.folder}/key {NAME}")
    again = parse_machine(finding.remedies[0].address)
    assert (finding.code, again.address, again.identity) == ("ssh-wrong-user", f"ubuntu@{NAME}", f"{server.folder}/key")


def test_a_key_that_others_can_read_or_that_is_not_there(serve, tmp_path):
    server, _ = serve()
    (server.folder / "key").chmod(0o644)
    assert refusal().fix == f"Run: chmod 600 {server.folder}/key"
    (server.folder / "key").unlink()
    assert refusal(f"ssh -i {tmp_path}/gone.pem {NAME}").code == "ssh-key-missing"


def test_a_jump_host_opens_no_password_prompt(serve, tmp_path, monkeypatch):
    server, _ = serve(config="PasswordAuthentication yes")
    (server.folder / "authorized").write_text(make_key(tmp_path / "other"))
    add_host(tmp_path, "behind", ProxyJump=NAME)
    (prompt := tmp_path / "prompt").write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    prompt.chmod(0o755)
    monkeypatch.setenv("SSH_ASKPASS", str(prompt))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "prefer")
    monkeypatch.setenv("DISPLAY", "none")
    assert (refusal("behind").code, (tmp_path / "asked").exists()) == ("ssh-jump-refused", False)


def test_a_new_address_keeps_the_machines_settings():
    machine = Machine("ubuntu@192.0.2.7", "/data/kiln", None, "/keys/a.pem")
    job = create_job("remote", f"Check on {machine.address}", Limits(), RemoteOrder(machine, "check"))
    try:
        move_job(job, "192.0.2.99")
        assert job.order().title == "Check on ubuntu@192.0.2.99"
        assert Machine(**job.order().work["machine"]) == Machine("ubuntu@192.0.2.99", "/data/kiln", None, "/keys/a.pem")
        with pytest.raises(KilnError, match="does not use such a machine"):
            move_job(job, None, check_on="192.0.2.1")
    finally:
        shutil.rmtree(job.folder)


@pytest.mark.slow
def test_a_job_that_waits_for_its_machine_is_given_the_new_address(serve, tmp_path):
    server, app = serve()
    add_host(tmp_path, "restarted", Port=server.port)
    process = app.start("demo", "--on", NAME, "--size", "64x64", "--no-check")
    wait_until(server.app.workers, 300)
    server.relay.down = True
    server.relay.cut()
    job = app("jobs").json["jobs"][0]["id"]
    assert app("resume", job, "--on", "restarted").ok().export == app.finish(process).ok().export
    assert len(server.app("jobs").json["jobs"]) == 1


@pytest.mark.slow
def test_a_gated_model_is_downloaded_here_for_a_machine_with_no_token(serve, tmp_path):
    shapes = altered_practice_model(tmp_path / "shapes")
    hub = Hub({"kiln/shapes": shapes, "kiln/better-vae": shapes / "vae"})
    hub.gated |= set(hub.repositories)
    online = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
    try:
        _, app = serve(**online, HF_HOME=tmp_path / "far-hf")
        app = app.with_variables(**online, HF_HOME=str(tmp_path / "hf"), HF_HUB_CACHE=None, HF_TOKEN="hf_accepted")
        command = ("export", "kiln/shapes", "--vae", "kiln/better-vae", "--on", NAME, "--size", "64x64", "--no-check")
        refused = app(*command)
        assert (refused.status, refused.finding["title"]) == (2, f"{NAME} cannot download the model")
        assert "token stays on this machine" in refused.finding["fix"]
        manifest = read_manifest(app(*command, refused.finding["fix"].split()[-1]).ok().export)
    finally:
        hub.stop()
    assert (manifest.recipe["model"], manifest.model.vae_name) == ("kiln/shapes", "better-vae")


@pytest.mark.slow
def test_an_export_is_kept_when_the_machine_that_checks_it_is_lost(serve, bare_app, tmp_path):
    server, app = serve()
    app = app.pausing_at("gather", tmp_path / "paused")
    process = app.start("demo", "--target", "tensorrt-rtx:sm_89", "--size", "64x64", "--check-on", NAME, "--force")
    worker = app.paused_worker()
    server.relay.down = True
    worker.resume()
    reply = app.finish(process).ok()
    assert (reply.json["check"]["status"], (reply.export / "manifest.json").exists()) == ("not-run", True)
    (lost,) = [each for each in reply.json["findings"] if each["code"] == "ssh-unreachable"]
    assert lost["fix"].endswith(f"--on {NAME}")
