"""A bundle's main facts, and the short Markdown text for a ticket."""

import re
from collections.abc import Iterator
from typing import Any

from sdkiln.environments.targets import engine_packages
from sdkiln.support.bundles import contents
from sdkiln.support.bundles.contents import Bundle
from sdkiln_backends.protocol.units import bytes_text

_TELLING_PACKAGES = ("python", "torch", "diffusers", "transformers")
_RECORDED_PACKAGE = re.compile(r"work\.(?:\w+\.)?environment\.(?:packages\.|(?=python$))(.+)")
_LONGEST_EVIDENCE = 1500


def flattened(value: Any, name: str = "", depth: int = 6) -> Iterator[tuple[str, str]]:
    """Flattens nested data into pairs of a dotted name and a text."""
    if isinstance(value, dict) and value.keys() == {"width", "height"}:
        yield name, f"{value['width']}x{value['height']}"
    elif isinstance(value, dict) and depth:
        for key, item in value.items():
            yield from flattened(item, f"{name}.{key}".lstrip("."), depth - 1)
    elif isinstance(value, list) and depth and value:
        items = [dict(flattened(item, "", depth - 1)) for item in value]
        if all(item.keys() == {""} for item in items):
            yield name, ", ".join(item[""] for item in items)
        else:
            yield from ((f"{name}.{n}.{key}", text) for n, item in enumerate(items) for key, text in item.items())
    elif value is not None and not isinstance(value, dict | list):
        is_amount = isinstance(value, int) and value > 1 and re.search(r"memory|bytes|swap", name)
        yield name, bytes_text(value) if is_amount else str(value)


def job_packages(bundle: Bundle) -> dict[str, str]:
    """The versions that the job recorded, or else the app's. They differ for another Python or after an update."""
    recorded = dict(flattened(bundle.record(contents.ORDER)))
    own = {found[1]: text for name, text in recorded.items() if (found := _RECORDED_PACKAGE.fullmatch(name))}
    return own or dict(flattened(bundle.record(contents.PACKAGES)))


def main_facts(bundle: Bundle) -> dict[str, str]:
    index, machine = bundle.index, dict(flattened(bundle.record(contents.HARDWARE)))
    devices = [text for name, text in machine.items() if re.fullmatch(r"(gpus|chips)\.\d+\.name", name)]
    devices += [f"driver {machine['driver']}"] if "driver" in machine else []
    telling = (*_TELLING_PACKAGES, *engine_packages())
    versions = [f"{name} {text}" for name, text in job_packages(bundle).items() if name in telling]
    computer = (machine.get(name) for name in ("platform", "computer.processor", "computer.memory_total"))
    facts = {
        "Job": index.title,
        "State": ", ".join(dict.fromkeys(filter(None, (index.state, index.outcome)))),
        "Model": dict(flattened(bundle.record(contents.MODEL))).get("summary", ""),
        "Machine": ", ".join(filter(None, computer)),
        "Device": ", ".join(devices) or machine.get("no_gpu_reason", ""),
        "Versions": ", ".join([f"SD Kiln {index.sdkiln}", *versions]),
        "Made": index.created,
        "Left out": " ".join(f"{gap.part}: {gap.reason}" for gap in index.left_out),
    }
    return {name: text for name, text in facts.items() if text}


def ticket_text(bundle: Bundle) -> str:
    """Formats the bundle for a ticket. All text from the job goes in code blocks, so it is never read as markup."""
    blocks = []
    for verdict in bundle.index.findings[:1]:
        heading = re.sub(r"[^\w -]", "", f"{verdict.code} - {verdict.category}")
        advice = verdict.advice()
        lines = (verdict.title, verdict.evidence[:_LONGEST_EVIDENCE], advice and f"What to do: {advice}")
        blocks += [f"### SD Kiln: {heading}", _code_block("\n\n".join(filter(None, lines)))]
    facts = "\n".join(f"{name + ':':<10}{text}" for name, text in main_facts(bundle).items())
    return "\n\n".join([*blocks, _code_block(facts)]) + "\n"


def _code_block(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"
