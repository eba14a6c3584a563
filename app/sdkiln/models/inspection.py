"""What `inspect` and the window say about a model."""

from dataclasses import dataclass, field

from sdkiln.models.model import Model, UnusableModelError
from sdkiln.models.opening import PRACTICE_NOTE, find_model
from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.model import FAMILY_TITLES, Family, Prediction
from sdkiln_backends.protocol.units import bytes_text


@dataclass(frozen=True)
class PartSummary:
    parameters: int
    stored_as: list[str]


@dataclass(frozen=True)
class Inspection:
    kind: str
    summary: str
    family: Family | None = None
    prediction: Prediction | None = None
    practice: bool = False
    parts: dict[str, PartSummary] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    @property
    def usable(self) -> bool:
        return bool(self.parts)


def inspect_model(typed: str) -> Inspection:
    try:
        location, model = find_model(typed)
    except UnusableModelError as error:
        return Inspection(error.kind, error.finding.title, error.family, findings=[error.finding])
    except KilnError as error:
        return Inspection("unknown", error.finding.title, findings=[error.finding])
    facts = model.facts
    parts: dict[str, PartSummary] = {
        role: PartSummary(part.parameters, sorted({tensor.dtype for tensor in part.weights.values()}))
        for role, part in model.parts.items()
    }
    summary = _summary(model)
    if location.download:
        summary += f", {bytes_text(sum(location.download.sizes.values()))} to download"
    notes = [PRACTICE_NOTE] if facts.practice else []
    return Inspection("checkpoint", summary, facts.family, facts.prediction, facts.practice, parts, notes)


def _summary(model: Model) -> str:
    facts = model.facts
    if facts.practice:
        return "The practice model: SD 1.5's layout at toy size"
    stored = sum(tensor.length for part in model.parts.values() for tensor in part.weights.values())
    prediction = " v-prediction" if facts.prediction == "v_prediction" else ""
    return (
        f"{facts.name} is an {FAMILY_TITLES[facts.family]}{prediction} checkpoint with {bytes_text(stored)} of weights"
    )
