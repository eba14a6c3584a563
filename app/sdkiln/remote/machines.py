"""The user's other machines: how they are typed, and the list of those that were added."""

import re
from dataclasses import dataclass, field, replace

from sdkiln.system.edited_files import EditedFile
from sdkiln.system.paths import typed_path
from sdkiln.system.processes import command_words
from sdkiln_backends.protocol.findings import KilnError, failure
from sdkiln_backends.protocol.remedies import command_line

# Shell metacharacters are refused, since a ProxyCommand in the user's config is given the names.
_ADDRESS = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@+-]*)@)?(?P<host>\[[\w:.%]+\]|[\w:][\w.:%-]*?)(?::(?P<port>\d+))?/?"
)


@dataclass(frozen=True)
class Machine:
    address: str  # [user@]host[:port], where the host may be a name in ssh's config
    home: str | None = None  # SD Kiln's folder there
    python: str | None = None
    identity: str | None = None  # the path of an ssh key, never the key itself

    def ssh_words(self) -> list[str]:
        parts = _parts(self.address)
        options = {"-l": parts["user"], "-p": parts["port"], "-i": self.identity}
        words = [word for flag, value in options.items() if value for word in (flag, value)]
        return [*words, "--", str(parts["host"]).strip("[]")]

    def as_typed(self) -> str:
        """The address with any key file, in a form that `parse_machine` reads."""
        return command_line("ssh", "-i", self.identity, self.address) if self.identity else self.address

    def as_user(self, user: str) -> "Machine":
        return replace(self, address=f"{user}@{self.address.rpartition('@')[2]}")

    def moved_to(self, typed: str) -> "Machine":
        """The same machine at a new address. It keeps its folder and Python, and its user and key unless given."""
        new, user = parse_machine(typed), _parts(self.address)["user"]
        new = new.as_user(user) if user and not _parts(new.address)["user"] else new
        return replace(self, address=new.address, identity=new.identity or self.identity)


@dataclass(frozen=True)
class _Machines:
    version: int = 1
    machines: list[Machine] = field(default_factory=list)


_FILE = EditedFile("machines.json", _Machines)


def parse_machine(typed: str, home: str | None = None, python: str | None = None) -> Machine:
    """Parses an address, or an ssh command from a cloud console. Saved settings for that address fill the gaps."""
    try:
        words = command_words(typed)
    except ValueError:
        raise _unreadable(typed) from None
    if len(words) > 1 and words[0] == "ssh":
        del words[0]
    options, names = {}, []
    while words:
        if (word := words.pop(0))[:2] in ("-i", "-p", "-l") and (word[2:] or words):
            options[word[:2]] = word[2:] or words.pop(0)
        else:
            names.append(word)
    if len(names) != 1:
        raise _unreadable(typed)
    parts = _parts(names[0])
    user, port = options.get("-l", parts["user"]), options.get("-p", parts["port"])
    host = f"[{parts['host']}]" if ":" in str(parts["host"]) and "[" not in str(parts["host"]) else parts["host"]
    address = (f"{user}@" if user else "") + str(host) + (f":{port}" if port else "")
    if (_parts(address)["user"], _parts(address)["port"]) != (user, port):
        raise _unreadable(typed)
    saved = next((each for each in list_machines() if each.address == address), Machine(address))
    identity = str(typed_path(options["-i"])) if "-i" in options else saved.identity
    return replace(saved, home=home or saved.home, python=python or saved.python, identity=identity)


def list_machines() -> list[Machine]:
    return _FILE.read().machines


def keep_machine(machine: Machine) -> None:
    _replace_machine(machine.address, [machine])


def forget_machine(typed: str) -> None:
    """Takes the machine off the list. Nothing on that machine is touched."""
    address = parse_machine(typed).address
    if all(each.address != address for each in list_machines()):
        fix = "`sdkiln machines` lists them."
        raise failure("machine-unknown", "configuration", f"{address} was never added", fix=fix)
    _replace_machine(address, [])


def _replace_machine(address: str, new: list[Machine]) -> None:
    def replaced(saved: _Machines) -> dict[str, list[Machine]]:
        machines = [each for each in saved.machines if each.address != address] + new
        return {"machines": sorted(machines, key=lambda each: each.address)}

    _FILE.change(replaced)


def _parts(address: str) -> dict[str, str | None]:
    found = _ADDRESS.fullmatch(address) if len(address) < 300 else None
    if found and address.count(":") > 1 and "[" not in address and "//" not in address:  # a bare IPv6 address
        return {"user": found["user"], "host": address.rpartition("@")[2], "port": None}
    if not found or not 0 < int(found["port"] or 22) < 2**16:
        raise _unreadable(address)
    return found.groupdict()


def _unreadable(typed: str) -> KilnError:
    fix = "Give it as you would to ssh: user@host, user@host:port, or a name from your ssh config for other options."
    return failure("machine-unreadable", "configuration", f"{typed!r:.80} is not the address of a machine", fix=fix)
