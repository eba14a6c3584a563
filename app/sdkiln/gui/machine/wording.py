"""A machine's devices and targets in a few words."""

from sdkiln.build.survey import Device, Status, Survey, TargetReport
from sdkiln.machine.computer import cores_text
from sdkiln_backends.protocol.units import bytes_text

STATUS_TONES: dict[Status, str] = {
    "builds-and-runs": "good",
    "builds-only": "info",
    "runs-only": "info",
    "needs-setup": "warning",
    "impossible": "muted",
}


def icon_of(report: TargetReport) -> str:
    return {"gpu": "gpu", "processor": "chip"}.get(report.device or "", "server")


def runs_on(report: TargetReport, survey: Survey) -> str:
    """The hardware that the target would use here, if there is any."""
    if report.device == "processor":
        return cores_text(survey.computer.cores)
    names = (
        each.name for each in survey.devices if each.chosen and (each.kind == "nvidia") == (report.device == "gpu")
    )
    own = report.status in ("builds-and-runs", "runs-only", "needs-setup")
    return next(names, "").removeprefix("NVIDIA ").removeprefix("GeForce ") if own else ""


def device_choice(device: Device) -> str:
    free = "" if device.memory_free_bytes is None else f", {bytes_text(device.memory_free_bytes)} free"
    return f"{device.number}: {device.name}{free}"


def device_facts(device: Device) -> str:
    if device.number is None:
        return "It is on the bus, but no driver answers for it."
    users = ", ".join(user.name or f"process {user.pid}" for user in device.users[:4])
    facts = {
        " ".join(dict.fromkeys(filter(None, (device.generation, device.architecture)))): True,
        "a MIG slice": device.mig,
        f"{device.cores} cores": device.cores,
        f"driver {device.driver}": device.driver,
        f"CUDA up to {device.cuda}": device.cuda,
        f"used by {users}": users,
        "it cannot run these models": not device.usable,
    }
    return "  ·  ".join(text for text, holds in facts.items() if holds and text)
