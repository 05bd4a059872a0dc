"""Tiles of networks in which every pixel affects every other."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ftn_platform as ftn
from ftn_platform.images import Picture, to_pixels, to_tensor
from ftn_platform.inference import Processor, run_tiled
from ftn_platform.inference.tiling import tiles
from ftn_platform.networks import Traits
from ftn_platform.networks.probe import with_tiling

NEVER_WHOLE = 10**6


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def half_dark(height, width):
    x = torch.rand(1, 3, height, width)
    x[..., width // 2 :] *= 0.1
    return x


STATISTICS = {
    "mean": lambda x: x * torch.mean(x, dim=(2, 3), keepdim=True).mul_(4).sigmoid(),
    "flat mean": lambda x: x - x.mean([-1, -2])[..., None, None],
    "average pool": lambda x: x * functional.adaptive_avg_pool2d(x, 1).mul(4).sigmoid(),
    "instance norm": nn.InstanceNorm2d(4),
    "group norm": nn.GroupNorm(2, 4),
}


class Pooling(nn.Module):
    """Like Real-CUGAN it pads once, so its features have a border, which shrinks from layer to layer."""

    def __init__(self, statistic):
        super().__init__()
        self.layers = nn.ModuleList([nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 2, stride=2), nn.Conv2d(4, 4, 3)])
        self.last, self.statistic = nn.Conv2d(4, 48, 3), statistic

    def forward(self, x):
        height, width = x.shape[2:]
        x = functional.pad(x, (5, 5 + width % 2, 5, 5 + height % 2), "replicate")
        for layer in self.layers:
            x = self.statistic(layer(x).tanh())
        return functional.pixel_shuffle(self.last(x), 4)[..., : 2 * height, : 2 * width]


@pytest.mark.parametrize("statistic", STATISTICS)
@given(st.integers(1, 60), st.integers(40, 70), st.integers(30, 60))
def test_tiles_get_the_whole_images_statistics(statistic, height, width, tile):
    network, x = Pooling(STATISTICS[statistic]), half_dark(height, width)
    traits = with_tiling(network, Traits(scale=2, multiple=2))
    assert (traits.pools, traits.local) == (True, True)
    tiled = run_tiled(network, x, replace(traits, activations=NEVER_WHOLE), tile)
    assert_close(tiled, network(x), rtol=0, atol=0.5 / 255)


def test_many_pooling_layers_take_few_passes_over_small_tiles(checkpoint):
    network = ftn.build_network("pretrained", checkpoint=checkpoint("RCAN", n_resblocks=20))
    x, widths = half_dark(8, 600), []

    def run(tile):
        widths.append(tile.shape[3])
        return network(tile)

    tiled = run_tiled(run, x, replace(network.traits, activations=NEVER_WHOLE), tile=300)
    assert_close(tiled, network(x), rtol=0, atol=1 / 255)
    assert max(widths) <= 160 + 2 * 80
    assert len(widths) <= 5 * 4


@pytest.mark.parametrize("method", [ftn.FTN(), ftn.DNI(), ftn.AdaFM()], ids=lambda method: method.label)
def test_an_alpha_map_on_a_network_that_pools_equals_the_whole_one(checkpoint, disturb, method):
    model = disturb(ftn.attach(ftn.build_network("pretrained", checkpoint=checkpoint("NAFNet")), method), 0.2)
    model.traits = replace(model.traits, activations=NEVER_WHOLE)
    pixels, mask = to_pixels(half_dark(9, 250)), np.zeros((9, 250, 1), np.uint8)
    mask[:, 130:] = 255
    whole = to_pixels(model(to_tensor(pixels), alpha=to_tensor(mask)))
    np.testing.assert_allclose(Processor(model, Picture(mask), tile=64)(Picture(pixels)).pixels, whole, atol=1)


class Attending(nn.Conv2d):
    """Adds a weighted mean of all pixels to each, in a form that tiles cannot share."""

    def forward(self, x):
        weights = super().forward(x).flatten(2).softmax(2)
        return x + (weights * x.flatten(2)).sum(2)[..., None, None]


def test_global_attention_runs_whole_if_it_fits_and_otherwise_leaves_no_seam():
    network = Attending(3, 3, 1)
    traits = with_tiling(network, Traits())
    x = (torch.linspace(0, 0.5, 400)[:, None] + torch.linspace(0, 0.5, 450)).expand(1, 3, -1, -1)
    assert_close(run_tiled(network, x, traits, tile=128), network(x))

    def largest_step(traits):
        y = run_tiled(network, x, replace(traits, activations=NEVER_WHOLE), tile=128)
        return 255 * max(y.diff(dim=dim).abs().max() for dim in (2, 3))

    assert largest_step(traits) < 1
    assert largest_step(replace(traits, local=True)) > 20


@given(st.integers(1, 90), st.integers(1, 90), st.integers(4, 60), st.integers(1, 30), st.integers(1, 3))
def test_blended_pieces_cover_each_pixel_once_and_in_its_place(height, width, tile, reach, scale):
    traits = Traits(scale=scale, multiple=4, reach=reach, local=False, activations=NEVER_WHOLE)
    whole = torch.rand(1, 1, height * scale, width * scale)
    total = torch.zeros_like(whole)

    def run(rows, columns):
        return whole[..., rows.start * scale : rows.stop * scale, columns.start * scale : columns.stop * scale]

    for rows, columns, piece in tiles(run, height, width, traits, tile):
        total[..., rows, columns] += piece
    assert_close(total, whole)


@pytest.mark.service
def test_real_cugan_in_tiles_matches_the_whole_photo(reference_data):
    network = ftn.build_network("pretrained", checkpoint=str(reference_data / "models/realcugan-up2x-denoise1x.pth"))
    x = to_tensor(np.array(Image.open(min((reference_data / "live1").iterdir())).convert("RGB"))[:96, :640])
    x[..., 320:] *= 0.1
    for traits in (network.traits, replace(network.traits, activations=NEVER_WHOLE)):
        assert_close(run_tiled(network, x, traits), network(x), rtol=0, atol=1 / 255)
