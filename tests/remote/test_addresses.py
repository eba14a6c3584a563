import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdkiln.remote import frames
from sdkiln.remote.machines import parse_machine
from sdkiln_backends.protocol.findings import KilnError


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("gpu-box", ["--", "gpu-box"]),
        (" ubuntu@192.0.2.7 ", ["-l", "ubuntu", "--", "192.0.2.7"]),
        ("me@example.org:2222", ["-l", "me", "-p", "2222", "--", "example.org"]),
        ("ssh://me@example.org:2222/", ["-l", "me", "-p", "2222", "--", "example.org"]),
        ("ssh root@example.org -p2222", ["-l", "root", "-p", "2222", "--", "example.org"]),
        ("2001:db8::7", ["--", "2001:db8::7"]),
        ("me@[2001:db8::7]:22", ["-l", "me", "-p", "22", "--", "2001:db8::7"]),
        ("first.last@corp@example.org", ["-l", "first.last@corp", "--", "example.org"]),
    ],
)
def test_addresses_as_people_type_them(typed, words):
    machine = parse_machine(typed)
    assert machine.ssh_words() == parse_machine(machine.address).ssh_words() == words


def test_a_cloud_consoles_command_keeps_its_key_file(tmp_path):
    machine = parse_machine(f'ssh -i "{tmp_path}/my key.pem" ubuntu@example.org')
    assert machine.ssh_words() == ["-l", "ubuntu", "-i", str(tmp_path / "my key.pem"), "--", "example.org"]


@pytest.mark.parametrize("typed", ["", "-oProxyCommand=x", "a b", "$(x)", "host;x", "-l -x host", "host:99999", "it's"])
def test_what_is_no_address(typed):
    with pytest.raises(KilnError, match="not the address"):
        parse_machine(typed)


@given(st.text("ab1@:[]-. '\"$`;/pil%\n", max_size=16))
def test_ssh_is_never_given_an_option_or_shell_syntax_as_a_name(typed):
    try:
        machine = parse_machine(typed)
    except KilnError:
        return
    assert not machine.ssh_words()[-1].startswith("-")
    assert not set(machine.address) & set(" '\"$`;/\n")


@given(st.binary(max_size=40), st.dictionaries(st.text(), st.text()), st.binary(max_size=99), st.integers(1, 30))
def test_a_message_survives_a_login_scripts_noise_and_is_never_taken_in_part(noise, message, data, cut):
    frames.send(stream := io.BytesIO(), message, data)
    assert frames.receive(io.BytesIO(noise + stream.getvalue())) == (message, data)
    with pytest.raises(EOFError):
        frames.receive(io.BytesIO(stream.getvalue()[:-cut]))
