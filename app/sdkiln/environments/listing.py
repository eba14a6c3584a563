"""Lists the installed environments and those that could be installed, for the user."""

from dataclasses import dataclass

from sdkiln.environments.choosing import sets_for
from sdkiln.environments.sets import VersionSet, installable_targets
from sdkiln.environments.store import stored_toolchains
from sdkiln.environments.targets import engine_packages
from sdkiln.environments.toolchain import BASE, Toolchain, product_of
from sdkiln_backends.protocol.host import Host


@dataclass(frozen=True)
class EnvironmentSummary:
    name: str
    kind: str
    title: str
    summary: str
    size_bytes: int
    problem: str | None
    packages: dict[str, str]


@dataclass(frozen=True)
class Environments:
    environments: list[EnvironmentSummary]
    available: list[VersionSet]  # `name` is what `env install` takes


def list_environments(host: Host) -> Environments:
    here = [BASE, *stored_toolchains()]
    names = {each.name for each in here if not each.problem}
    pinned = [each for target in installable_targets() for each in sets_for(target, host)]
    available = [each for each in pinned if each.name not in names and not each.is_within(host)]
    return Environments([_summary(each, host) for each in here], available)


def _summary(toolchain: Toolchain, host: Host) -> EnvironmentSummary:
    packages = host.packages if toolchain.kind == "base" else toolchain.packages
    products = {product_of(name): version for name, version in packages.items()}
    headline = ", ".join(f"{name} {products[name]}" for name in (*engine_packages(), "torch") if name in products)
    summary = f"{toolchain.title}: {headline}" if toolchain.kind in ("base", "external") else toolchain.title
    return EnvironmentSummary(
        toolchain.name, toolchain.kind, toolchain.title, summary, toolchain.size_bytes, toolchain.problem, packages
    )
