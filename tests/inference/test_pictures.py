from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ftn_platform as ftn
from ftn_platform.images import Picture, to_pixels, to_tensor
from ftn_platform.inference import Processor, run_tiled
from ftn_platform.tasks import Style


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


@pytest.fixture
def upscaler():
    return ftn.attach(ftn.build_network("cfsnet-10", channels=8, blocks=1, scale=4), ftn.FTN())


@pytest.mark.parametrize("model", ["dial", "upscaler"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("faint", [0, 0.01])
def test_invisible_colour_reaches_no_visible_pixel(request, model, dtype, faint):
    process, white = Processor(request.getfixturevalue(model), 1), np.iinfo(dtype).max
    opacity = np.full((16, 16, 1), int(faint * white), dtype)
    opacity[4:12, 5:11] = white
    green, magenta = np.full((16, 16, 3), (0, white, 0), dtype), np.array((white, 0, white), dtype)
    result = process(Picture(np.where(opacity == white, green, magenta), opacity))
    visible = result.opacity[..., 0] > opacity.min()
    np.testing.assert_array_equal(result.pixels[visible], process(Picture(green)).pixels[visible], strict=True)
    assert (result.pixels[~visible] == magenta).all()


@pytest.mark.parametrize("opacity", [0, 3])
def test_a_picture_that_is_faint_all_over_is_processed(dial, opacity):
    process, pixels = Processor(dial, 1), noise(9, 9, 3)
    result = process(Picture(pixels, np.full((9, 9, 1), opacity, np.uint8)))
    np.testing.assert_array_equal(result.pixels, process(Picture(pixels)).pixels)


@pytest.mark.parametrize("hidden", [False, True])
def test_grey_that_is_stored_as_rgb_stays_grey(upscaler, hidden):
    process, grey = Processor(upscaler, 1), noise(9, 9, 1)
    pixels, opacity = grey.repeat(3, axis=2), np.full((9, 9, 1), 255, np.uint8)
    if hidden:
        pixels[0], opacity[0] = (255, 0, 255), 0
    expected = process(Picture(grey, opacity)).pixels.repeat(3, axis=2)
    np.testing.assert_array_equal(process(Picture(pixels, opacity)).pixels[4:], expected[4:], strict=True)


def test_one_coloured_pixel_or_a_style_keeps_colour(dial):
    grey = noise(9, 9, 1).repeat(3, axis=2)
    spotted = grey.copy()
    spotted[5, 5] = (255, 0, 0)
    assert np.ptp(Processor(dial, 1)(Picture(spotted)).pixels[5, 5]) > 100
    dial.task = Style.model_construct()
    assert np.ptp(Processor(dial, 1)(Picture(grey)).pixels, axis=2).any()
