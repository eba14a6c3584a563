"""The installed backends, and the choice among them."""

import functools
import importlib.metadata
from dataclasses import dataclass, replace

from sdkiln_backends.protocol.backend import Backend
from sdkiln_backends.protocol.findings import Finding, KilnError, failure
from sdkiln_backends.protocol.host import Choice, Host

AUTO = "auto"


@dataclass(frozen=True)
class TargetOption:
    value: str  # for --target
    title: str
    note: str
    usable: bool


@functools.cache
def backends() -> dict[str, Backend]:
    points = importlib.metadata.entry_points(group="sdkiln.backends")
    return {point.name: point.load()() for point in points}


def backend_path(name: str) -> str:
    """How a worker, which sees no entry points, imports the backend."""
    kind = type(backends()[name])
    return f"{kind.__module__}:{kind.__name__}"


def choose_target(text: str, host: Host) -> Choice:
    """`text` is `auto`, a backend with an optional architecture, or the start that several backends share."""
    name, _, architecture = text.strip().lower().partition(":")
    name = name.replace("_", "-")
    if name in backends():
        return backends()[name].choose(host, architecture or None)
    group = [backend for key, backend in backends().items() if name == AUTO or key.startswith(f"{name}-")]
    if architecture and name != AUTO:
        group = [backend for backend in group if backend.architectures()]
    if not group or (architecture and name == AUTO):
        title = f"This release has no target called {text!r}"
        fix = f"Choose {AUTO}, tensorrt, {', '.join(backends())}, or a card elsewhere, as in tensorrt-rtx:sm_89."
        raise failure("target-unknown", "configuration", title, fix=fix)
    group.sort(key=lambda backend: backend.preference(host), reverse=True)
    suited = [backend for backend in group if backend.preference(host)] or group[:1]
    passed_over: list[Finding] = []
    for backend in suited:
        try:
            choice = backend.choose(host, architecture or None)
        except KilnError as error:
            passed_over.append(error.finding)
            continue
        reason = choice.reason if host.gpu or name != AUTO else f"{host.no_gpu_reason} {choice.reason}"
        doubts = [replace(finding, severity="warning") for finding in passed_over[:1]]
        return Choice(choice.target, reason, doubts + choice.findings)
    raise KilnError(passed_over[0])


def target_options(host: Host) -> list[TargetOption]:
    """Every target that a menu should offer, with why it can or cannot be used."""
    titles = {AUTO: "The best for this machine", **{name: backend.title for name, backend in backends().items()}}
    for name, backend in backends().items():
        for architecture, cards in backend.architectures().items():
            titles[f"{name}:{architecture}"] = f"{backend.title} for {cards} ({architecture})"
    options = []
    for value, title in titles.items():
        try:
            choice = choose_target(value, host)
        except KilnError as error:
            options.append(TargetOption(value, title, f"{error.finding.title}. {error.finding.evidence}", False))
            continue
        elsewhere = backends()[choice.target.backend].cannot_run(choice.target, host)
        note = choice.reason + (" It builds here, and is checked on the machine with that card." if elsewhere else "")
        options.append(TargetOption(value, title, note, True))
    return options
