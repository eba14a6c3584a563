import itertools

import pytest

from tests.support.checkpoints import VAE_FILE, altered_practice_model

_serial = itertools.count(1)


@pytest.fixture
def new_model(demo, tmp_path):
    """The practice model with a VAE that no cache has seen, so that an export of it has a few steps to run."""

    def made():
        number = next(_serial)

        def alter(tensors):
            tensors["decoder.conv_out.bias"] -= number / 256

        return altered_practice_model(tmp_path / f"model-{number}", VAE_FILE, alter)

    return made
