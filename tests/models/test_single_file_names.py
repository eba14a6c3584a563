"""Our names for a single file's tensors, against diffusers' converters and the modules that need them."""

import pytest
import torch
from diffusers.loaders.single_file_utils import convert_ldm_unet_checkpoint

from sdkiln.models.file_source import LocalFolder
from sdkiln.models.header import read_header
from sdkiln.models.opening import find_model
from sdkiln_backends.protocol.model import Size
from sdkiln_backends.weights.modules import empty_module
from sdkiln_backends.weights.reader import WeightReader
from tests.support.checkpoints import needs_real_layouts, real_layout, write_header

pytestmark = needs_real_layouts


@pytest.mark.parametrize("family", ["sd15", "sdxl"])
def test_every_unet_tensor_is_the_one_that_diffusers_takes(tmp_path, family):
    path = write_header(tmp_path / "m.safetensors", real_layout(family))
    stored = read_header(LocalFolder(tmp_path), path.name)
    placeholders = {name: torch.empty(tensor.shape, device="meta") for name, tensor in stored.items()}
    origins = {id(placeholder): stored[name] for name, placeholder in placeholders.items()}
    model = find_model(str(path))[1]
    (unet,) = (network for network in model.networks(Size(64, 64)) if network.role == "unet")
    theirs = convert_ldm_unet_checkpoint(placeholders, empty_module(unet).config)
    assert model.parts["unet"].weights == {name: origins[id(tensor)] for name, tensor in theirs.items()}


@pytest.mark.parametrize(("family", "spelling"), [("sd15", "name"), ("sd15", "also_named"), ("sdxl", "name")])
def test_every_parameter_finds_bytes_of_its_own(tmp_path, family, spelling):
    path = write_header(tmp_path / "m.safetensors", real_layout(family, name_column=spelling))
    model, offsets = find_model(str(path))[1], []
    for network in model.networks(Size(64, 64)):
        weights = model.parts[network.role].weights
        reader = WeightReader(weights, network.title)
        for name, parameter in empty_module(network).named_parameters():
            assert reader.read(network.spec.weight_name(name), parameter.shape).shape == parameter.shape
            offsets.append(weights[network.spec.weight_name(name)].offset)
    assert len(set(offsets)) == len(offsets) > 1000
