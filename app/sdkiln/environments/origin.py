"""Finds a build's target and environment: in its export, or in its job if it failed or never came back."""

import contextlib
from dataclasses import dataclass

from sdkiln.exports.placement import find_export
from sdkiln.jobs.listing import find_job
from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.host import Target
from sdkiln_backends.protocol.manifest import Environment, Manifest, read_manifest
from sdkiln_backends.protocol.records import Json, RecordError, from_json


@dataclass(frozen=True)
class Origin:
    target: Target
    environment: Environment
    recipe: Json

    @classmethod
    def of(cls, manifest: Manifest) -> "Origin":
        return cls(manifest.target, manifest.environment, manifest.recipe)


def find_origin(typed: str) -> Origin:
    try:
        folder = find_export(typed)
    except KilnError:
        with contextlib.suppress(KilnError, RecordError):
            return from_json(Origin, find_job(typed).order().work)
        raise
    return Origin.of(read_manifest(folder))
