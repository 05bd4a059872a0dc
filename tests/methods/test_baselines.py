"""Each competing method computes what its paper describes."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ftn_platform as ftn

X = torch.rand(2, 3, 9, 9)


@pytest.fixture
def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 3, 3, padding=1))


def test_dni_is_fine_tuning_and_then_blending_the_weights(network):
    model, tuned = ftn.attach(network, ftn.DNI()), copy.deepcopy(network)
    for module, run in ((model, lambda: model(X, alpha=1)), (tuned, lambda: tuned(X))):
        optimiser = torch.optim.Adam(module.parameters(), 1e-2)
        for _ in range(3):
            optimiser.zero_grad()
            run().square().mean().backward()
            optimiser.step()
    expected = {name: 0.7 * value + 0.3 * tuned.state_dict()[name] for name, value in network.state_dict().items()}
    assert_close(model.fold(0.3).state_dict(), expected)


def test_adafm_blends_a_depth_wise_filter_with_the_identity_after_all_but_the_last_layer(network, disturb):
    model = disturb(ftn.attach(network, ftn.AdaFM(kernel=3)))
    (branch,) = model.adapter.branches
    kernel = functional.pad(torch.ones(4, 1, 1, 1), (1, 1, 1, 1)) + 0.3 * branch.filter.weight
    features = functional.conv2d(network[0](X), kernel, 0.3 * branch.filter.bias, padding=1, groups=4)
    assert_close(model(X, alpha=0.3), network[1](features))


def test_cfsnet_mixes_two_branches_by_learned_coefficients(network, disturb):
    model = disturb(ftn.attach(network, ftn.CFSNet(layers=["0"])))
    (branch,) = model.adapter.branches
    share = 0.3 * branch.coefficient
    assert_close(model(X, alpha=0.3), network[1]((1 - share) * network[0](X) + share * branch.block(X)))


def test_dynamic_net_adds_alpha_times_a_block(network, disturb):
    model = disturb(ftn.attach(network, ftn.DynamicNet(layers=["0"])))
    features = network[0](X)
    assert_close(model(X, alpha=0.3), network[1](features + 0.3 * model.adapter.branches[0].layers(features)))


@pytest.mark.parametrize(("layers", "message"), [(None, "layers="), (["7"], "Unknown layer '7'")])
def test_a_foreign_network_must_say_where_branches_go(network, layers, message):
    with pytest.raises(ftn.UserError, match=message):
        ftn.attach(network, ftn.CFSNet(layers=layers))


def test_a_new_parallel_block_changes_nothing_if_the_original_overwrites_its_input(network):
    network[1] = nn.Sequential(nn.LeakyReLU(0.2, inplace=True), network[1])
    assert torch.equal(ftn.attach(network, ftn.CFSNet(layers=["1"]))(X, alpha=1), network(X))
