"""Helpers and options that the command modules share."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from sdkiln.cli.output import Answer
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.samplers import DEFAULT_STEPS, DEFAULT_STRENGTH, SAMPLERS

if TYPE_CHECKING:
    from sdkiln.generate.request import PictureOptions

MODEL_HELP = "a .safetensors or .ckpt file, a diffusers folder, a Hugging Face id or link, or `practice`"
EXPORT_HELP = "the export's folder"
JOB_HELP = "its id, or the end of it"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        title = message[0].upper() + message[1:]
        raise failure("usage", "configuration", title, self.format_usage().strip(), f"See `{self.prog} --help`.")


class _TargetNames:
    def __str__(self) -> str:
        from sdkiln.environments.targets import target_names

        return ", ".join(target_names())


def name_targets(option: argparse.Action) -> None:
    """Fills in %(targets)s when its help is shown, and not before, since finding the backends takes time."""
    vars(option)["targets"] = _TargetNames()


class Commands:
    """The commands under one parser."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")

    def add(self, name: str, run: Callable[[argparse.Namespace], Answer], summary: str) -> argparse.ArgumentParser:
        # No abbreviations: a later option would break the scripts that used them.
        added = self._subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(run=run)
        add_json(added, default=argparse.SUPPRESS)  # so that it may also come before the command
        return added


def add_json(parser: argparse.ArgumentParser, default: object) -> None:
    parser.add_argument("--json", action="store_true", default=default, help="print one JSON object on stdout")


def add_limits(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("supervision").add_argument
    add("--stall-after", metavar="SECONDS", help="no progress and no activity for this long is stuck; by default 120")
    add("--give-up-after", metavar="TIME", help="stop even a busy step after this long without progress, as in 45m")
    add("--memory-limit", metavar="SIZE", help="stop a step that needs more, as in 12G")


def add_picture_options(parser: argparse.ArgumentParser) -> None:
    """Adds the export argument and every picture option except --prompt."""
    add = parser.add_argument
    add("export", metavar="EXPORT", help=EXPORT_HELP)
    add("--negative-prompt", help="what to avoid")
    add("--seed", type=int, help="by default a random one")
    add("--steps", type=int, help=f"by default {DEFAULT_STEPS}, or fewer for Turbo, Lightning and LCM")
    add("--guidance", type=_decimal, help="by default the model's own")
    add("--size", metavar="WxH", help="any that the export was built for; by default its favourite, or to suit --image")
    add("--batch", type=int, default=1, metavar="N", help="pictures at once, with the seeds that follow the first")
    add("--sampler", "--scheduler", help=f"{', '.join(SAMPLERS)}; by default the model's own")


def add_img2img_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("img2img").add_argument
    add("--image", metavar="FILE", help="a picture to start from; the export must have been built --with img2img")
    strength_help = f"how much to redraw, from 0 (only encode and decode) to 1; by default {DEFAULT_STRENGTH}"
    add("--strength", type=_decimal, metavar="S", help=strength_help)


def picture_options(arguments: argparse.Namespace, prompt: str) -> "PictureOptions":
    from sdkiln.generate.request import PictureOptions

    names = ("negative_prompt", "seed", "steps", "guidance", "size", "sampler", "batch")
    return PictureOptions(prompt, **{name: getattr(arguments, name) for name in names})


def _decimal(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 7.5") from None
