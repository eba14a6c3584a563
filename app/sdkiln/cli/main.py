"""The `sdkiln` command."""

import io
import itertools
import sys

from sdkiln.cli.output import CANCELLED, FAILED, REFUSED, Answer, print_answer
from sdkiln.cli.parser import build_parser, join_sizes
from sdkiln_backends.protocol.findings import KilnError, explain_exception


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
    print_answer(answer, as_json, str(export or answer.fields.get("export") or "EXPORT"))
    return answer.status
