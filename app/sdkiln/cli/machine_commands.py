"""The commands that tell what a machine can do. Each imports what it needs late, so that the others start fast."""

from argparse import Namespace

from sdkiln.cli.export_options import add_export_options, add_target_options, export_options
from sdkiln.cli.grammar import MODEL_HELP, Commands, add_limits
from sdkiln.cli.job_commands import limits_from
from sdkiln.cli.output import DONE, REFUSED, Answer, combined
from sdkiln.system.paths import typed_path
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.records import to_json


def add_commands(commands: Commands) -> None:
    added = commands.add("hardware", hardware, "Show what this machine has, and which targets it can build and run")
    added.add_argument("--device", help="judge the targets for this GPU or chip")
    added.add_argument("--out", metavar="DIR", help="show the free space of this output folder")
    added = commands.add("plan", plan, "Show an export's steps, estimates and obstacles, without starting it")
    added.add_argument("models", metavar="MODEL", nargs="+", help=MODEL_HELP)
    add_export_options(added)
    add_limits(added)
    added = commands.add("selftest", selftest, "Prove a target on this machine's device, and write a report")
    add_target_options(added)
    added.add_argument("--out", metavar="FILE.md", help="where to save the report; by default with the job")
    add_limits(added)


def hardware(arguments: Namespace) -> Answer:
    from sdkiln.cli.machine_text import survey_lines
    from sdkiln.hardware.detect import BRISK_SECONDS, detect_host
    from sdkiln.planning.survey import survey

    found = survey(detect_host(arguments.device, BRISK_SECONDS), typed_path(arguments.out) if arguments.out else None)
    return Answer(DONE, found.findings, to_json(found), survey_lines(found))


def plan(arguments: Namespace) -> Answer:
    from sdkiln.cli.machine_text import preflight_lines
    from sdkiln.hardware.detect import BRISK_SECONDS, detect_host
    from sdkiln.planning.preflight import preflight

    options, limit = export_options(arguments), limits_from(arguments).memory_bytes
    host, models = detect_host(seconds=BRISK_SECONDS), list(dict.fromkeys(arguments.models))

    def answer(model: str) -> Answer:
        try:
            report = preflight(model, options, host, len(models) > 1, limit).report
        except KilnError as error:
            return Answer(REFUSED, error.findings, {"steps": [], "estimate": None, "blocked": True})
        return Answer(REFUSED if report.blocked else DONE, report.findings, to_json(report), preflight_lines(report))

    answers = {model: answer(model) for model in models}
    plans = [{"model": model, **each.fields, "findings": each.findings} for model, each in answers.items()]
    return combined(list(answers.values()), plans=plans)


def selftest(arguments: Namespace) -> Answer:
    from sdkiln.actions import start_selftest
    from sdkiln.cli.waiting import wait_for
    from sdkiln.hardware.detect import detect_host

    options = export_options(arguments)
    return wait_for([start_selftest(options, limits_from(arguments), detect_host(), options.out)], arguments.json)[0]
