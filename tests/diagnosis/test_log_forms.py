"""Logs as people really send them give the same answer."""

import bz2
import gzip
import io
import re
import textwrap
import tracemalloc
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdkiln.support.diagnosis.explain import explain_log, explain_text
from sdkiln.support.diagnosis.log_files import LONGEST_LOG, decoded_chunks
from sdkiln.support.diagnosis.rules import all_rules
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_resources import PRACTICE_MODEL
from tests.diagnosis.test_rules import CASES, OOM

LOGS = [rule.example for rule in all_rules()] + [case["log"] for case in CASES]


def each_line(template):
    return lambda log: "".join(template.format(line) + "\n" for line in log.split("\n")).encode()


FORMS = {
    "crlf": lambda log: log.replace("\n", "\r\n").encode(),
    "cr": lambda log: log.replace("\n", "\r").encode(),
    "utf-8 with a mark": lambda log: log.encode("utf-8-sig"),
    "utf-16": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda log: log.encode("utf-16-be"),
    "code page": lambda log: log.encode("cp1252", "replace"),
    "colours": lambda log: re.sub(r"\w+", "\x1b[1;31m\\g<0>\x1b[0m", log).encode(),
    "bars": each_line(" 10%|#  | 1/9 [00:01<00:09]\r{}"),
    "ISO times": each_line("2026-03-04T10:11:12.123456Z {}"),
    "syslog": each_line("Mar  4 10:11:12 box python[77]: {}"),
    "compose": each_line("builder-1  | {}"),
    "quoted twice": each_line("> > {}"),
    "curly quotes": lambda log: re.sub(r"'([^'\n]*)'", "\u2018\\1\u2019", log).encode(),
    "gzip": lambda log: gzip.compress(log.encode("utf-16")),
    "bzip2": lambda log: bz2.compress(log.encode()),
}


def explain_bytes(data):
    return explain_log(decoded_chunks(io.BytesIO(data))).findings[0]


def answer(finding):
    return finding.code, finding.severity, re.findall(r"(?m)^line \d+", finding.evidence)[:1]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_answer_and_line(form):
    changed = [log for log in LOGS if answer(explain_bytes(FORMS[form](log))) != answer(explain_text(log).findings[0])]
    assert changed == []


@pytest.mark.parametrize("width", [72, 78])
def test_a_log_that_a_mail_program_wrapped_and_quoted(width):
    def mailed(log):
        lines = [
            part
            for line in log.split("\n")
            for part in textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
        ]
        return "Any idea?\n\nOn Monday you wrote:\n" + "".join(f"> {line}\n" for line in lines)

    categories = [(log, explain_text(mailed(log)).findings[0], explain_text(log).findings[0]) for log in LOGS]
    assert [(log, found.code) for log, found, plain in categories if found.category != plain.category] == []


def test_a_long_log_is_streamed_and_its_lines_are_counted():
    filler = b"[W] Skipping tactic 3 due to insufficient memory on requested size of 66048\n" * 4000
    explain_text("")
    tracemalloc.start()
    found = explain_log([*[filler] * 100, f"{OOM}\n".encode(), *[filler] * 100]).findings[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.evidence == f"line 400001: {OOM}"
    assert peak < 100 * len(filler) / 4


@pytest.mark.parametrize("shift", range(0, 60, 12))
def test_a_message_across_the_edge_of_a_block_in_an_endless_line(shift):
    assert explain_bytes(b"." * (256 * 1024 - shift) + OOM.encode() + b"." * 600_000).code == "gpu-memory-full"


def test_a_gzip_that_is_cut_short_gives_what_it_can():
    packed = gzip.compress(f"{OOM}\n".encode() + b"".join(b"%d\n" % number for number in range(9000)))
    assert explain_bytes(packed[: len(packed) // 2]).code == "gpu-memory-full"


@given(
    st.one_of(
        st.binary(),
        st.sampled_from([b"\x1f\x8b", b"BZh", b"\xff\xfe"]).flatmap(lambda mark: st.binary().map(mark.__add__)),
    )
)
def test_any_bytes_get_an_answer_or_a_refusal(data):
    try:
        code = explain_bytes(data).code
    except KilnError as error:
        code = error.finding.code
    assert code in ("no-error-found", "unknown", "log-not-text", "log-damaged")


def test_a_model_is_not_taken_for_a_log():
    with pytest.raises(KilnError, match="sdkiln inspect"):
        explain_bytes((PRACTICE_MODEL / "text_encoder/model.safetensors").read_bytes())


def test_the_command_reads_a_zip_of_logs_and_refuses_what_is_no_log(bare_app, tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.log", "all is well")
        archive.writestr("b.log", OOM)
    found = bare_app("explain", tmp_path / "logs.zip").ok().finding
    assert (found["category"], found["evidence"]) == ("device-memory", f"In b.log:\nline 1: {OOM}")
    (tmp_path / "picture.png").write_bytes(bytes(range(256)) * 20)
    with (tmp_path / "endless.log").open("wb") as file:
        file.truncate(LONGEST_LOG + 1)
    for name, code in (("picture.png", "log-not-text"), ("endless.log", "log-too-long"), ("gone.log", "log-not-found")):
        reply = bare_app("explain", tmp_path / name)
        assert (reply.status, reply.codes) == (2, [code])
