"""Fetches the model that an export was made from, and makes sure that it has not changed since."""

from pathlib import Path

from sdkiln.jobs.session import Session
from sdkiln.jobs.view import Step
from sdkiln.models.model import Model
from sdkiln.models.opening import Location, open_model
from sdkiln_backends.protocol.findings import failure
from sdkiln_backends.protocol.manifest import Manifest
from sdkiln_backends.protocol.steps import Downloaded, HashWeights, WeightHashes

_FETCH = Step("download", "Fetch the model", 1, "fetch again")
_VERIFY = Step("hash", "Make sure that the model is the same", 2, "hash again")


def original_steps(location: Location) -> list[Step]:
    return [_FETCH, _VERIFY] if location.download else [_VERIFY]


def open_original(session: Session, location: Location, manifest: Manifest) -> tuple[Model, Path | None]:
    """The model, and the folder that it was fetched to."""
    download = location.download
    fetched = session.run(_FETCH, download, Downloaded, writes_to=download.cache).folder if download else None
    model = open_model(location, fetched)
    hashes = session.run(_VERIFY, HashWeights({role: part.weights for role, part in model.parts.items()}), WeightHashes)
    if changed := [part.title for part in manifest.components if hashes.parts.get(part.role) != part.weights_sha256]:
        title = f"{model.facts.name} is not the model that this export was made from"
        fix = "Name the original model (--model), or export this one."
        raise failure("model-changed", "model-access", title, f"The weights of its {changed[0]} differ.", fix)
    return model, fetched
