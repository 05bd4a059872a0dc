from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ftn_platform as ftn
from ftn_platform.images import Picture, to_pixels, to_tensor
from ftn_platform.inference import Processor, run_tiled


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)


@given(st.integers(1, 70), st.integers(1, 70), st.integers(8, 40), st.integers(1, 2))
def test_tiles_add_up_to_the_whole_image(height, width, tile, blocks):
    network = ftn.build_network("adafm-net", channels=4, blocks=blocks).double()
    for parameter in network.parameters():
        parameter.data.uniform_(0, 0.1)  # No ReLU is ever off, so every far pixel counts.
    x = torch.rand(1, 3, height, width, dtype=torch.float64)
    torch.testing.assert_close(run_tiled(network, x, network.architecture.traits, tile), network(x), rtol=1e-12, atol=0)


def test_a_smaller_overlap_would_leave_seams():
    network = ftn.build_network("adafm-net", channels=4, blocks=2).double()
    for parameter in network.parameters():
        parameter.data.uniform_(0, 0.1)
    traits, x = network.architecture.traits, torch.rand(1, 3, 90, 90, dtype=torch.float64)
    short = replace(traits, reach=traits.reach - 4)
    assert not torch.allclose(run_tiled(network, x, short, 30), network(x), rtol=1e-12, atol=0)


def test_a_tiled_alpha_map_equals_the_whole_one(dial):
    picture, mask = Picture(noise(67, 85, 3)), Picture(noise(67, 85, 1))
    whole = to_pixels(dial(to_tensor(picture.pixels), alpha=to_tensor(mask.pixels)).detach())
    np.testing.assert_allclose(Processor(dial, mask, tile=20)(picture).pixels, whole, atol=1)


def test_a_map_of_any_size_is_stretched_and_its_transparent_part_is_zero(dial):
    picture, white = Picture(noise(30, 40, 3)), np.full((3, 5, 1), 255, np.uint8)
    for mask, alpha in ((Picture(white), 1), (Picture(white, opacity=0 * white), 0)):
        np.testing.assert_allclose(
            Processor(dial, mask)(picture).pixels, Processor(dial, alpha)(picture).pixels, atol=1
        )


@pytest.mark.parametrize("network_colours", [1, 3])
@pytest.mark.parametrize("colours", [1, 3])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_what_comes_out_has_the_form_that_went_in(network_colours, colours, dtype):
    network = ftn.build_network("adafm-net", channels=4, blocks=1, colours=network_colours, skip=True)
    for parameter in network.parameters():
        parameter.data.zero_()
    picture = Picture(noise(5, 7, colours, dtype=dtype), noise(5, 7, 1, dtype=dtype), b"profile")
    result = Processor(ftn.attach(network, ftn.FTN()), 0.5)(picture)
    np.testing.assert_array_equal(result.pixels, picture.pixels, strict=True)
    np.testing.assert_array_equal(result.opacity, picture.opacity, strict=True)
    assert result.profile == b"profile"
