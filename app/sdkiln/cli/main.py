"""The `sdkiln` command."""

import io
import itertools
import re
import sys
from dataclasses import replace

from sdkiln.cli.output import CANCELLED, FAILED, REFUSED, Answer, print_answer
from sdkiln.cli.parser import build_parser, join_sizes
from sdkiln_backends.protocol.findings import Finding, KilnError, explain_exception

_REBUILD = re.compile(r"`sdkiln rebuild` on (?:it|the export) with (--\w+) (\S+)$")


def main(words: list[str] | None = None) -> int:
    words = sys.argv[1:] if words is None else words
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a pipe on Windows cannot take every file name
    # Until the words are parsed this is a guess, so that a usage error is JSON too.
    as_json = "--json" in itertools.takewhile(lambda word: word != "--", words)
    export = None
    try:
        arguments = build_parser().parse_args(join_sizes(words))
        as_json, export = arguments.json, getattr(arguments, "export", None)
        answer: Answer = arguments.run(arguments)
    except KeyboardInterrupt:
        answer = Answer(CANCELLED)
    except KilnError as error:
        answer = Answer(REFUSED, error.findings)
    except Exception as error:
        answer = Answer(REFUSED if isinstance(error, OSError) else FAILED, [explain_exception(error)])
    if export:
        answer.findings = [_with_whole_command(finding, export) for finding in answer.findings]
    print_answer(answer, as_json)
    return answer.status


def _with_whole_command(finding: Finding, export: str) -> Finding:
    """A worker does not know what the user calls the export."""
    if not (found := _REBUILD.search(finding.fix)):
        return finding
    from sdkiln.system.processes import command_line

    command = command_line("sdkiln", "rebuild", export, *found.groups())
    return replace(finding, fix=f"{finding.fix[: found.start()].rstrip()}: {command}")
