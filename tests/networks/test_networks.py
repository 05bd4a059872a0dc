import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ftn_platform as ftn


def millions(module):
    return round(sum(parameter.numel() for parameter in module.parameters()) / 1e6, 2)


def test_adafm_net_has_the_parameter_counts_of_table_3():
    network = ftn.build_network("adafm-net")
    assert millions(network) == 1.41
    assert millions(ftn.attach(network, ftn.FTN())) == 1.83
    assert millions(ftn.attach(network, ftn.FTN(groups=16))) == 1.44


@given(st.integers(1, 12), st.integers(0, 3), st.integers(1, 21), st.integers(1, 21))
def test_adafm_net_keeps_any_size_at_any_width_and_depth(channels, blocks, height, width):
    x = torch.rand(2, 3, height, width)
    assert ftn.build_network("adafm-net", channels=channels, blocks=blocks)(x).shape == x.shape


def test_a_misspelt_network_or_option_gets_the_nearest_one():
    with pytest.raises(ftn.UserError, match="Did you mean 'adafm-net'"):
        ftn.build_network("adafmnet")
    with pytest.raises(ftn.UserError, match=r"Did you mean 'network\.channels'"):
        ftn.build_network("adafm-net", chanels=8)
