from dataclasses import replace

import pytest
import spandrel
import torch
from hypothesis import given
from hypothesis import strategies as st

import ftn_platform as ftn
from ftn_platform.inference import run_tiled
from ftn_platform.networks import NETWORKS

BUILT_IN = sorted(NETWORKS.entries.keys() - {"pretrained"})


def millions(module):
    return sum(parameter.numel() for parameter in module.parameters()) / 1e6


def test_adafm_net_has_the_parameter_counts_of_table_3():
    network = ftn.build_network("adafm-net")
    models = network, ftn.attach(network, ftn.FTN()), ftn.attach(network, ftn.FTN(groups=16))
    assert [round(millions(model), 2) for model in models] == [1.41, 1.83, 1.44]


@pytest.mark.parametrize(
    ("name", "options", "base", "methods"),
    [
        ("adafm-net", {}, 1.41, {ftn.AdaFM(): 1.46}),
        ("cfsnet-30", {"scale": 2}, 2.37, {ftn.FTN(): 3.01, ftn.FTN(groups=16): 2.41, ftn.AdaFM(): 2.47}),
        ("transform-net", {}, 1.68, {ftn.FTN(): 2.06, ftn.FTN(groups=16): 1.70, ftn.AdaFM(): 1.72}),
        ("transform-net", {}, 1.68, {ftn.DynamicNet(): 2.59}),
    ],
)
def test_the_other_parameter_counts_match_table_3(name, options, base, methods):
    network = ftn.build_network(name, **options)
    assert millions(network) == pytest.approx(base, abs=0.015)
    assert {method: millions(ftn.attach(network, method)) for method in methods} == pytest.approx(methods, abs=0.015)


@given(
    st.sampled_from(BUILT_IN),
    st.integers(1, 6),
    st.integers(1, 2),
    st.integers(1, 13),
    st.integers(1, 13),
)
def test_every_network_takes_any_size_at_any_width_and_depth(name, channels, blocks, height, width):
    network = ftn.build_network(name, channels=channels, blocks=blocks)
    scale = network.architecture.traits.scale
    assert network(torch.rand(2, 3, height, width)).shape == (2, 3, scale * height, scale * width)


@pytest.mark.parametrize("name", BUILT_IN)
@torch.no_grad()
def test_tiles_equal_the_whole_image_where_too_small_an_overlap_would_not(name):
    network = ftn.build_network(name, channels=4, blocks=1)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    traits, x = network.architecture.traits, torch.rand(1, 3, 101, 91) * torch.linspace(0, 1, 91)
    whole, tile = network(x), 30 * traits.scale  # 4 × 4 tiles.
    assert (run_tiled(network, x, traits, tile) - whole).abs().max() < 0.1 / 255
    assert (run_tiled(network, x, replace(traits, reach=2), tile) - whole).abs().max() > 2 / 255
    if traits.pools:
        assert (run_tiled(network, x, replace(traits, pools=False), tile) - whole).abs().max() > 2 / 255


def test_esrgan_has_the_keys_that_spandrel_knows():
    network, x = ftn.build_network("esrgan", channels=8, blocks=2), torch.rand(1, 3, 8, 8)
    theirs = spandrel.ModelLoader().load_from_state_dict(network.state_dict())
    assert (theirs.architecture.id, theirs.scale) == ("ESRGAN", 4)
    assert torch.equal(theirs.model(x), network(x))


def test_a_misspelt_network_or_option_gets_the_nearest_one():
    with pytest.raises(ftn.UserError, match="Did you mean 'adafm-net'"):
        ftn.build_network("adafmnet")
    with pytest.raises(ftn.UserError, match=r"Did you mean 'network\.channels'"):
        ftn.build_network("adafm-net", chanels=8)
