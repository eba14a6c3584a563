"""The commands about models and exports. Each imports what it needs late, so that `inspect` answers at once."""

from argparse import Namespace
from typing import TYPE_CHECKING

from sdkiln.cli.output import CANCELLED, DONE, FAILED, REFUSED, Answer
from sdkiln.system.paths import typed_path
from sdkiln_backends.protocol.check import Check
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.records import to_json

if TYPE_CHECKING:
    from sdkiln.jobs.job import Job


def open_window(_: Namespace) -> Answer:
    from sdkiln.system.qt import window_problem

    if problem := window_problem():
        return Answer(REFUSED, [problem])
    from sdkiln.gui.application import run_window

    return Answer(run_window())


def inspect(arguments: Namespace) -> Answer:
    from sdkiln.models.inspection import inspect_model

    found = inspect_model(arguments.model)
    parts = [
        f"  {role:<15}{part.parameters:>15,} parameters, stored as {' and '.join(part.stored_as)}"
        for role, part in found.parts.items()
    ]
    lines = [f"{found.summary}.", *parts] if found.usable else []
    return Answer(DONE if found.usable else REFUSED, found.findings, to_json(found), lines)


def export(arguments: Namespace) -> Answer:
    from sdkiln.actions import start_export
    from sdkiln.cli.waiting import wait_for
    from sdkiln.hardware.detect import detect_host
    from sdkiln.planning.plan import ExportOptions

    out = typed_path(arguments.out) if arguments.out else None
    options = ExportOptions(
        arguments.target, arguments.size, arguments.precision, arguments.vae_precision, arguments.check, out
    )
    host, models = detect_host(), list(dict.fromkeys(arguments.models))
    jobs: dict[str, Job] = {}
    answers: dict[str, Answer] = {}
    for model in models:  # one bad file does not hold up the others
        try:
            jobs[model] = start_export(model, options, host, one_of_several=len(models) > 1)
        except KilnError as error:
            nothing = {"job": None, "state": "refused", "export": None, "check": Check("not-run", "Nothing was built.")}
            answers[model] = Answer(REFUSED, [error.finding], nothing)
    answers |= zip(jobs, wait_for(list(jobs.values())), strict=True)
    return _combined({model: answers[model] for model in models})


def check(arguments: Namespace) -> Answer:
    from sdkiln.actions import start_check
    from sdkiln.cli.waiting import check_lines, wait_for
    from sdkiln.exports.placement import find_export
    from sdkiln.planning.running import CannotRunError

    folder = find_export(arguments.export)
    try:
        return wait_for([start_check(folder)])[0]
    except CannotRunError as error:
        not_run = error.as_check(folder)
        return Answer(REFUSED, not_run.findings, {"export": folder, "check": not_run}, check_lines(not_run))
    except KilnError as error:
        if error.finding.code != "export-damaged":
            raise
        failed = Check("failed", f"{error.finding.title}.", [error.finding])
        return Answer(FAILED, failed.findings, {"export": folder, "check": failed}, check_lines(failed))


def generate(arguments: Namespace) -> Answer:
    from sdkiln.actions import start_generate
    from sdkiln.cli.waiting import wait_for
    from sdkiln.planning.running import PictureOptions

    options = PictureOptions(
        prompt=arguments.prompt,
        negative_prompt=arguments.negative_prompt,
        seed=arguments.seed,
        steps=arguments.steps,
        guidance=arguments.guidance,
        size=arguments.size,
        sampler=arguments.sampler,
    )
    return wait_for([start_generate(arguments.export, options, typed_path(arguments.out))])[0]


def _combined(answers: dict[str, Answer]) -> Answer:
    """The top-level keys tell of the first model, and `exports` of each."""
    each = list(answers.values())
    statuses = {answer.status for answer in each}
    status = CANCELLED if CANCELLED in statuses else FAILED if len(statuses) > 1 else each[0].status
    exports = [{"model": model, **answer.fields, "findings": answer.findings} for model, answer in answers.items()]
    findings = [finding for answer in each for finding in answer.findings]
    lines = [line for answer in each for line in answer.lines]
    return Answer(status, findings, {**each[0].fields, "exports": exports}, lines)
