"""The commands and their options."""

import argparse
import re
from collections.abc import Callable
from typing import NoReturn, get_args

from sdkiln import __version__
from sdkiln.cli import commands, job_commands
from sdkiln.cli.output import Answer
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.model import Precision
from sdkiln_backends.protocol.samplers import DEFAULT_STEPS, SAMPLERS

_MODEL = "a .safetensors file, a diffusers folder, a Hugging Face id or link, or `practice`"
_EXPORT = "the export's folder"
_JOB = "its id, or the end of it"
_PIECE_OF_A_SIZE = re.compile(r"(?i)(?:[\d\s,x×✕х*]|px|by)+")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        title = message[0].upper() + message[1:]
        raise failure("usage", "configuration", title, self.format_usage().strip(), f"See `{self.prog} --help`.")


def build_parser() -> Parser:
    # No abbreviations: a later option would break the scripts that used them.
    parser = Parser(
        prog="sdkiln",
        description="Compile Stable Diffusion for an accelerator, and prove the engine with a picture. "
        "With no command, it opens the window.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"SD Kiln {__version__}")
    _add_json(parser, default=False)
    parser.set_defaults(run=commands.open_window)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], Answer], summary: str) -> argparse.ArgumentParser:
        added = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(run=run)
        _add_json(added, default=argparse.SUPPRESS)  # so that it may also come before the command
        return added

    demo = command("demo", commands.export, "Export and check the practice model, which needs no download")
    demo.set_defaults(models=["practice"])
    _add_export_options(demo)
    inspect = command("inspect", commands.inspect, "Say what a model file is")
    inspect.add_argument("model", metavar="MODEL", help=_MODEL)
    export = command("export", commands.export, "Build engines from a model, then check them")
    export.add_argument("models", metavar="MODEL", nargs="+", help=_MODEL)
    _add_export_options(export)
    check = command("check", commands.check, "Compare an export with PyTorch, and draw a picture with it")
    check.add_argument("export", metavar="EXPORT", help=_EXPORT)
    generate = command("generate", commands.generate, "Draw a picture with an export")
    _add_generate_options(generate)

    command("jobs", job_commands.jobs, "List the jobs")
    attach = command("attach", job_commands.attach, "Follow a job again; Ctrl-C cancels it")
    attach.add_argument("job", metavar="JOB", nargs="?", help=f"{_JOB}; by default the one that runs")
    cancel = command("cancel", job_commands.cancel, "Stop jobs, keeping their finished steps")
    cancel.add_argument("jobs", metavar="JOB", nargs="+", help=_JOB)
    resume = command("resume", job_commands.resume, "Take a job up again, redoing only its unfinished steps")
    resume.add_argument("job", metavar="JOB", nargs="?", help=f"{_JOB}; by default all that wait or were interrupted")
    watch = command("watch", job_commands.watch, "Run your own build command under the watchdog and memory guard")
    watch.add_argument("command", metavar="-- COMMAND", nargs=argparse.REMAINDER, help="the program and its arguments")
    cache = command("cache", job_commands.cache, "Show the cache of finished steps, limit it or clear it")
    cache.add_argument("--clear", action="store_true", help="empty it; exports are not affected")
    cache.add_argument("--limit", metavar="SIZE", help="as in 20G")
    for supervised in (demo, export, check, generate, resume, watch):
        _add_limits(supervised)
    return parser


def join_sizes(words: list[str]) -> list[str]:
    """Makes one value of `--size 512 x 768` or `--size 512x768 768x512`, which a shell hands over in pieces."""
    joined: list[str] = []
    for index, word in enumerate(words):
        if word in ("--", "watch"):  # the rest is not ours to change
            return joined + words[index:]
        in_size = joined[-2:-1] == ["--size"] or (joined and joined[-1].startswith("--size="))
        if in_size and _PIECE_OF_A_SIZE.fullmatch(word):
            joined[-1] += f" {word}"
        else:
            joined.append(word)
    return joined


def _add_limits(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("supervision").add_argument
    add("--stall-after", metavar="SECONDS", help="no progress and no activity for this long is stuck; by default 120")
    add("--give-up-after", metavar="TIME", help="stop even a busy step after this long without progress, as in 45m")
    add("--memory-limit", metavar="SIZE", help="stop a step that needs more, as in 12G")


def _add_json(parser: argparse.ArgumentParser, default: object) -> None:
    parser.add_argument("--json", action="store_true", default=default, help="print one JSON object on stdout")


def _add_export_options(parser: argparse.ArgumentParser) -> None:
    add, precisions = parser.add_argument, get_args(Precision)
    add(
        "--target",
        default="auto",
        help="auto (the default), tensorrt, tensorrt-rtx, tensorrt-classic, cpu, "
        "or a card in another machine, as in tensorrt-rtx:sm_89",
    )
    add("--size", action="append", default=[], metavar="WxH", help="one or more; by default the model's portrait size")
    add("--precision", type=str.lower, choices=precisions, help="by default fp16, and fp32 for cpu")
    add("--vae-precision", type=str.lower, choices=precisions, help="by default fp32 where fp16 would overflow")
    add("--no-check", dest="check", action="store_false", help="skip the check, and the PyTorch run that it needs")
    add("--out", metavar="DIR", help="a new folder to become the export, or an existing one to hold it")


def _add_generate_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("export", metavar="EXPORT", help=_EXPORT)
    add("--prompt", required=True, help="what to draw")
    add("--negative-prompt", help="what to avoid")
    add("--seed", type=int, help="by default a random one")
    add("--steps", type=int, default=DEFAULT_STEPS, help=f"by default {DEFAULT_STEPS}")
    add("--guidance", type=_decimal, help="by default 7.5 for SD 1.5 and 5 for SDXL")
    add("--size", metavar="WxH", help="one of the export's sizes; by default its first")
    add("--sampler", "--scheduler", help=f"{', '.join(SAMPLERS)}; by default the model's own")
    add("--out", required=True, metavar="FILE.png", help="where to save the picture")


def _decimal(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 7.5") from None
