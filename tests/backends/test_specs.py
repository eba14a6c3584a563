"""The descriptions of networks, and the records that carry them."""

import json
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sdkiln_backends.protocol.findings import Finding, KilnError
from sdkiln_backends.protocol.interface import interface_of, picture_axes, tensor
from sdkiln_backends.protocol.manifest import read_manifest
from sdkiln_backends.protocol.model import Network
from sdkiln_backends.protocol.records import RecordError, from_json, to_json
from sdkiln_backends.protocol.remedies import ChangeOptions, Changes, Install, Rebuild, Watch
from sdkiln_backends.protocol.shapes import Profile, Shape
from sdkiln_backends.protocol.spec import UnknownRoleError
from sdkiln_backends.weights.modules import empty_module


@pytest.mark.parametrize("ask", [interface_of, empty_module, lambda network: network.title])
def test_an_unknown_role_is_an_error(ask):
    with pytest.raises(UnknownRoleError, match="upscaler"):
        ask(Network("sd15", "upscaler", {}, Profile.fixed(Shape(1, 64, 64, None)), 8))


def test_an_export_with_an_unknown_role_asks_for_a_newer_release(demo, tmp_path):
    (tmp_path / "manifest.json").write_text((demo.export / "manifest.json").read_text().replace('"unet"', '"upscaler"'))
    with pytest.raises(KilnError) as refusal:
        read_manifest(tmp_path)
    assert (refusal.value.finding.code, "upscaler" in refusal.value.finding.evidence) == ("export-too-new", True)


@given(st.integers(8, 256), st.integers(8, 256))
def test_an_axis_rounds_as_strided_convolutions_do(height, width):
    x = torch.empty(1, 1, height, width, device="meta")
    for _ in range(3):
        x = torch.nn.functional.conv2d(x, torch.empty(1, 1, 3, 3, device="meta"), stride=2, padding=1)
    shape = Shape(1, 8 * height, 8 * width, None)
    assert tensor("deepest", *picture_axes(1, 64, rounds_up=True)).at(shape).shape == x.shape
    assert tensor("floored", *picture_axes(1, 64)).at(shape).shape == (1, 1, height // 8, width // 8)


@dataclass
class Unions:
    either: int | str
    optional: list[int] | str | None = None


@pytest.mark.parametrize("stored", [{"either": 1}, {"either": "a", "optional": "b"}, {"either": 1, "optional": [2]}])
def test_each_member_of_a_union_is_read(stored):
    assert from_json(Unions, stored) == Unions(**stored)


@pytest.mark.parametrize("stored", [{"either": None}, {"either": 1.5}, {"either": 1, "optional": ["b"]}])
def test_a_value_that_fits_no_member_is_refused(stored):
    with pytest.raises(RecordError):
        from_json(Unions, stored)


def test_remedies_survive_storage_and_give_their_commands():
    larger = Changes(sizes=["64x64", "96x96"], static=True, vae_precision="fp32", features=["img2img"])
    remedies = [Install("torch-cuda"), Rebuild("Rebuild it", larger), ChangeOptions("Go", Changes(force=True)), Watch()]
    finding = Finding("code", "unknown", "Title", fix="Mend it.").offering(*remedies)
    assert from_json(Finding, json.loads(json.dumps(to_json(finding)))) == finding
    assert finding.advice("engines").splitlines() == [
        "Mend it.",
        "Set up torch-cuda: sdkiln env install torch-cuda",
        "Rebuild it: sdkiln rebuild engines --size 64x64,96x96 --static --with img2img --vae-precision fp32",
        "Go: --force",
        "Watch a command: sdkiln watch -- COMMAND",
    ]
