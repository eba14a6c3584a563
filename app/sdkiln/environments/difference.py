"""Compares two environments."""

import contextlib
import platform
from dataclasses import dataclass

from sdkiln.environments.external import external_toolchain
from sdkiln.environments.origin import find_origin
from sdkiln.environments.store import find_toolchain
from sdkiln.environments.targets import engine_packages
from sdkiln.environments.toolchain import BASE, Toolchain, is_alias
from sdkiln_backends.protocol.findings import KilnError, failure
from sdkiln_backends.protocol.host import Host
from sdkiln_backends.protocol.manifest import Environment
from sdkiln_backends.protocol.records import Json

_DECISIVE = (
    *("Python", "driver", "CUDA", "target", "sizes", "precision"),
    *("onnx", "torch", "diffusers", "transformers", "numpy"),
)


@dataclass(frozen=True)
class Change:
    name: str
    a: str | None
    b: str | None
    decisive: bool  # it affects how the engines are built


def environment_record(toolchain: Toolchain, host: Host) -> Environment:
    app_packages = {} if toolchain.shares_app_python else host.packages
    packages = toolchain.seen_from(host).packages
    python = BASE.python_version if toolchain.shares_app_python else toolchain.python_version
    return Environment(python, platform.platform(), host.driver, packages, toolchain.name, host.cuda, app_packages)


def compare_environments(a: str, b: str, host: Host) -> list[Change]:
    """Lists the changes, decisive ones first. `a` and `b` each name an export, a job, an environment or a Python."""
    first, second = _facts(a, host), _facts(b, host)
    # Only builds have settings, so those are compared only between two of them.
    settings = set(first[1]) & set(second[1])
    old, new = ({**facts, **{key: chosen[key] for key in settings}} for facts, chosen in (first, second))
    changes = [
        Change(name, old.get(name), new.get(name), name.startswith((*_DECISIVE, *engine_packages())))
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    return sorted(changes, key=lambda change: not change.decisive)


def _facts(typed: str, host: Host) -> tuple[dict[str, str | None], dict[str, str | None]]:
    record, recipe = _find(typed, host)
    facts = {"Python": record.python, "platform": record.platform, "driver": record.driver, "CUDA": record.cuda}
    facts |= {name: version for name, version in record.packages.items() if not is_alias(name, record.packages)}
    facts |= {f"app: {name}": version for name, version in record.app_packages.items()}
    if not recipe:
        return facts, {}
    sizes = ", ".join(f"{size['width']}x{size['height']}" for size in recipe.get("sizes", []))
    return facts, {"target": recipe.get("target"), "sizes": sizes, "precision": recipe.get("precision")}


def _find(typed: str, host: Host) -> tuple[Environment, Json]:
    try:
        origin = find_origin(typed)
    except KilnError as error:
        if error.finding.code != "export-not-found":
            raise
    else:
        return origin.environment, origin.recipe
    for find in (find_toolchain, external_toolchain):
        with contextlib.suppress(KilnError):
            return environment_record(find(typed), host), {}
    fix = "Give an export's folder, an export job's id, a name that `sdkiln env` shows, or the path of a Python."
    raise failure("environment-not-found", "configuration", f"{typed!r:.200} has no environment to compare", fix=fix)
