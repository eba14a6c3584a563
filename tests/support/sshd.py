"""A real OpenSSH server on loopback, reached through a relay that can cut the link."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.app import App, wait_until

NAME = "far"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


class Relay:
    """Passes bytes on. After `cut_after` more have gone up, or on `cut()`, its links drop."""

    def __init__(self, port):
        self._target, self._listener, self._open = port, socket.create_server(("127.0.0.1", 0)), []
        self.port = self._listener.getsockname()[1]
        self.sent, self.cuts, self.cut_after, self.down = 0, 0, None, False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.cuts += 1
        while self._open:
            with contextlib.suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                if self.down:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._target))
                self._open += [near, far]
                for ends in ((near, far, True), (far, near, False)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, upwards):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
                self.sent += len(data) * upwards
                if self.cut_after is not None and self.sent >= self.cut_after:
                    self.cut_after = None
                    self.cut()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Server:
    """`app` runs commands there directly. `python_folder` leads its PATH, and `config` overrides its settings."""

    def __init__(self, folder, python_folder=Path(sys.executable).parent, config="", **variables):
        sshd = shutil.which("sshd", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
        if sys.platform != "linux" or not sshd:
            pytest.skip("needs OpenSSH's server")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.folder, self.app, port = folder, App(folder / "far home"), free_port()
        self.host_key = make_key(folder / "host")
        (folder / "authorized").write_text(make_key(folder / "key"))
        variables |= {"SDKILN_HOME": self.app.home, "PATH": f"{python_folder}:/usr/bin:/bin"}
        variables = {"CUDA_VISIBLE_DEVICES": "-1", "HF_HUB_OFFLINE": "1"} | variables
        settings = f"""
            {config}
            ListenAddress 127.0.0.1:{port}
            HostKey {folder}/host
            AuthorizedKeysFile {folder}/authorized
            PidFile none
            StrictModes no
            UsePAM no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            ForceCommand echo Welcome; export PATH="$TEST_PATH"; eval "$SSH_ORIGINAL_COMMAND"
            SetEnv {" ".join(f'"{name}={value}"' for name, value in variables.items())} "TEST_PATH={variables["PATH"]}"
        """
        (folder / "sshd_config").write_text(settings)
        self._process = subprocess.Popen([sshd, "-D", "-f", folder / "sshd_config", "-E", folder / "sshd.log"])
        wait_until(lambda: (folder / "sshd.log").exists() and "listening" in (folder / "sshd.log").read_text())
        self.port, self.relay = port, Relay(port)

    def reached_from(self, app, folder, key=None, host_key=None, port=None):
        """The app with an ssh that reads a config of the test's, and so none of the user's."""
        folder.mkdir(exist_ok=True)
        (folder / "known_hosts").write_text(f"{NAME} {host_key or self.host_key}" * (host_key != ""))
        config = f"""
            Host {NAME}
            HostName 127.0.0.1
            Port {port or self.relay.port}
            User {getpass.getuser()}
            HostKeyAlias {NAME}
            IdentityFile {key or self.folder / "key"}
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile {folder}/known_hosts
            GlobalKnownHostsFile none
        """
        (folder / "config").write_text(config)
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F "{folder}/config" "$@"\n')
        (folder / "ssh").chmod(0o755)
        return app.with_variables(PATH=f"{folder}{os.pathsep}{os.environ['PATH']}")

    def close(self):
        self.relay.close()
        self._process.kill()
        self._process.wait()
        for process in self.app.processes():
            process.kill()
