"""Manifests come from other machines and other releases."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sdkiln_backends.protocol.findings import KilnError
from sdkiln_backends.protocol.manifest import EXPORT_VERSION, read_manifest
from tests.support.app import manifest_of


def saved(folder, manifest):
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def test_a_newer_format_is_refused_and_unknown_keys_are_not(demo, tmp_path):
    manifest = manifest_of(demo.export)
    assert read_manifest(saved(tmp_path, manifest | {"later": 1})) == read_manifest(demo.export)
    with pytest.raises(KilnError, match="newer SD Kiln"):
        read_manifest(saved(tmp_path, manifest | {"version": EXPORT_VERSION + 1}))


@pytest.mark.parametrize("name", ["../outside", "/etc/outside", "C:\\outside", "a\\..\\..\\outside"])
def test_no_file_may_lie_outside_the_export(demo, tmp_path, name):
    manifest = manifest_of(demo.export)
    manifest["files"][name] = {"size": 1, "sha256": ""}
    with pytest.raises(KilnError, match="outside the export"):
        read_manifest(saved(tmp_path, manifest))


@given(st.data())
def test_any_one_wrong_value_is_harmless_or_a_finding(demo, tmp_path_factory, data):
    place = manifest = manifest_of(demo.export)
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not (isinstance(place[key], dict | list) and place[key] and data.draw(st.booleans())):
            break
        place = place[key]
    place[key] = data.draw(st.sampled_from([None, 0, "", [], {}, 1.5, True]))
    with contextlib.suppress(KilnError):
        assert read_manifest(saved(tmp_path_factory.getbasetemp(), manifest)).sizes
