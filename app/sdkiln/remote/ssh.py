"""The system's ssh: how it is started, and what its failures mean."""

import re
import shlex
import shutil

from sdkiln.remote.machines import Machine
from sdkiln_backends.protocol.findings import Finding, KilnError, failure
from sdkiln_backends.protocol.remedies import command_line

# A job has no terminal to ask on, so ssh must not ask. How host keys are checked is left to the user's config.
_OPTIONS = {
    "BatchMode": "yes",
    "ConnectTimeout": "20",
    "ServerAliveInterval": "10",
    "ServerAliveCountMax": "3",
    "ClearAllForwardings": "yes",
    "RemoteCommand": "none",
}
# A fixed command, so that none of the user's file names or options ever reaches the remote shell.
_STARTER = "import sys;i=sys.stdin.buffer;exec(i.read(int(i.readline())))"
_NO_PROGRAM = (126, 127, 9009)


class LinkError(KilnError):
    """The machine cannot be reached just now, and may be later."""


def ssh_command(machine: Machine) -> list[str]:
    if not (ssh := shutil.which("ssh")):
        fix = "Install OpenSSH's client: openssh-client on Linux, or under Optional features on Windows."
        raise failure("ssh-missing", "missing-dependency", "There is no ssh program on this machine", fix=fix)
    options = [word for name, value in _OPTIONS.items() for word in ("-o", f"{name}={value}")]
    python = (machine.python or "python3").removeprefix("~/")  # the command starts in the home folder
    return [ssh, "-T", *options, *machine.ssh_words(), shlex.join([python, "-c", _STARTER])]


def explain_ssh(machine: Machine, status: int | None, said: str) -> KilnError:
    name, by_hand = machine.address, command_line("ssh", *(word for word in machine.ssh_words() if word != "--"))
    evidence = "\n".join([line for line in said.splitlines() if line.strip("@ ")][-8:])[:1000]
    if re.search(r"IDENTIFICATION HAS CHANGED|Host key for .* has changed|REVOKED HOST KEY", said):
        fix = (
            "If that machine was reinstalled or replaced, remove its old key with `ssh-keygen -R` as ssh says, and "
            f"connect once with `{by_hand}`. If it was not, someone may be intercepting the connection: do not go on."
        )
        return failure("ssh-host-key-changed", "configuration", f"The host key of {name} has changed", evidence, fix)
    if "Host key verification failed" in said:
        fix = f"Connect once with `{by_hand}`, and accept its key if the fingerprint is right."
        return failure("ssh-host-key-unknown", "configuration", f"ssh does not know {name} yet", evidence, fix)
    if re.search(r"Permission denied \(|Too many authentication failures", said):
        fix = (
            f"Make `{by_hand}` work without a question: check the user name, load your key with ssh-add, or put it "
            "there with ssh-copy-id. SD Kiln uses no passwords."
        )
        return failure("ssh-key-refused", "configuration", f"{name} did not accept your key", evidence, fix)
    if status in _NO_PROGRAM:
        title = f"{name} has no {machine.python or 'Python'}"
        fix = "Install python3 there, or name one: sdkiln machines add HOST --python /path/to/python"
        return failure("remote-python-missing", "missing-dependency", title, evidence, fix)
    if re.search(r"Bad configuration option|bad configuration options|Bad owner or permissions", said):
        return failure(
            "ssh-config-broken", "configuration", "ssh refuses its config file", evidence, "Mend it as ssh says."
        )
    if status is None or status == 255 or status < 0:
        fix = (
            f"Check that it is running, and that `{by_hand}` reaches it. A job there goes on, and `resume` rejoins it."
        )
        return LinkError(Finding("ssh-unreachable", "configuration", f"{name} cannot be reached", evidence, fix))
    fix = "It must be a Linux machine with Python 3.8 or later and an ordinary shell."
    return failure("remote-failed", "unknown", f"SD Kiln stopped on {name} with status {status}", evidence, fix)
