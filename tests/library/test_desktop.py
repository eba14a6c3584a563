"""Staying awake and notifying, against a session bus of the test's own."""

import contextlib
import shutil
import subprocess
import sys
import threading

import pytest

from sdkiln.jobs.job import Job
from sdkiln.jobs.notifications import ask_for_announcement
from tests.support.app import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("dbus-daemon"), reason="needs dbus-daemon")
CONFIG = """<busconfig><type>session</type><listen>unix:tmpdir=/tmp</listen>
<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/>
</policy></busconfig>"""


@pytest.fixture
def desktop(tmp_path):
    """The bus's address, and the calls that its desktop services have had."""
    from jeepney import HeaderFields, MessageType, message_bus, new_method_return
    from jeepney.io.blocking import open_dbus_connection

    (tmp_path / "bus.conf").write_text(CONFIG)
    command, calls = ["dbus-daemon", f"--config-file={tmp_path / 'bus.conf'}", "--print-address"], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        address = daemon.stdout.readline().strip()
        connection = open_dbus_connection(address)
        for name in ("org.freedesktop.Notifications", "org.gnome.SessionManager"):
            connection.send_and_get_reply(message_bus.RequestName(name))

        def serve():
            with contextlib.suppress(OSError), connection:
                while message := connection.receive():
                    if message.header.message_type == MessageType.method_call:
                        calls.append((message.header.fields[HeaderFields.member], message.body))
                        connection.send(new_method_return(message, "u", (1,)))

        threading.Thread(target=serve, daemon=True).start()
        yield address, calls
        daemon.kill()


def test_a_job_keeps_the_machine_awake_and_tells_of_its_end(desktop, bare_app, tmp_path):
    (address, calls), go = desktop, tmp_path / "go"
    app = bare_app.with_variables(DBUS_SESSION_BUS_ADDRESS=address)
    script = "import os, sys, time\nwhile not os.path.exists(sys.argv[2]): time.sleep(0.05)"
    (tmp_path / "<b>.py").write_text(script)
    watching = app.start("watch", "--", sys.executable, "<b>.py", "-", go, cwd=tmp_path)
    try:
        wait_until(lambda: calls)
        assert [name for name, _ in calls] == ["Inhibit"]
        ask_for_announcement(Job(next((app.home / "jobs").iterdir())))
    finally:
        go.touch()
    app.finish(watching).ok()
    wait_until(lambda: len(calls) == 3)
    assert [name for name, _ in calls] == ["Inhibit", "Uninhibit", "Notify"]
    assert calls[2][1][3] == "A job has finished"
    assert "&lt;b&gt;.py" in calls[2][1][4]
