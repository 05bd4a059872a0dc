"""What holds for every method."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ftn_platform as ftn

METHODS = [ftn.FTN(), ftn.FTN(groups=4), ftn.FTN(groups=5, depth=1), ftn.FTN(depth=3), ftn.FTN(spatial=True)]


def foreign():
    network = nn.Sequential(
        nn.Conv2d(3, 8, 5, padding=2, bias=False, padding_mode="reflect"),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.Conv2d(8, 3, 1),
    )
    network[4].weight = network[3].weight
    network(torch.rand(4, 3, 8, 8))  # Gives the normalisation statistics of its own.
    return network.eval()


NETWORKS = {
    "adafm-net": lambda: ftn.build_network("adafm-net", channels=8, blocks=2),
    "channels-last": lambda: ftn.build_network("adafm-net", channels=8, blocks=2).to(memory_format=torch.channels_last),
    "foreign": foreign,
}


@pytest.fixture(params=NETWORKS)
def network(request):
    return NETWORKS[request.param]()


@pytest.fixture(params=METHODS, ids=lambda method: method.label)
def model(request, network):
    return ftn.attach(network, request.param)


@pytest.fixture
def x():
    return torch.rand(2, 3, 17, 20)


@pytest.mark.parametrize("alpha", [0, 0.37, 1])
def test_a_new_dial_changes_no_output(model, network, x, alpha):
    assert torch.equal(model(x, alpha=alpha), network(x))


def test_training_moves_only_the_adapter_and_leaves_alpha_zero_exact(model, network, x):
    before = copy.deepcopy(network.state_dict())
    optimiser = torch.optim.Adam(model.train().parameters(), 1e-2)
    for _ in range(3):
        optimiser.zero_grad()
        (model(x, alpha=1) - x).square().mean().backward()
        optimiser.step()
    assert_close(model.network.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(model(x, alpha=0), network(x))
    assert (model(x, alpha=1) - x).square().mean() < (network(x) - x).square().mean()


def test_attaching_leaves_the_callers_network_alone(model, network):
    assert all(parameter.requires_grad for parameter in network.parameters())
    assert not any(parameter.requires_grad for parameter in model.network.parameters())


@pytest.mark.parametrize("alpha", [0, 0.4, 1])
def test_folded_equals_unfolded(model, network, x, disturb, alpha):
    folded = disturb(model).fold(alpha)
    assert type(folded) is type(network)
    assert folded.state_dict().keys() == network.state_dict().keys()
    assert_close(folded(x), model(x, alpha=alpha))


def test_a_constant_map_equals_the_number_in_values_and_gradients(model, x, disturb):
    disturb(model)
    outputs = [model(x, alpha=alpha) for alpha in (0.3, torch.full((2, 1, 17, 20), 0.3))]
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(y.mean(), list(model.adapter.parameters())) for y in outputs))


def test_a_map_gives_each_region_its_own_alpha(model, disturb):
    disturb(model, 0.2)
    x, alpha = torch.rand(1, 3, 9, 121), torch.zeros(1, 1, 9, 121)
    alpha[..., 60:] = 1
    mixed, near, far = (model(x, alpha=value) for value in (alpha, 0, 1))
    assert (near - far).abs().mean() > 1e-3
    assert_close(mixed[..., :20], near[..., :20])
    assert_close(mixed[..., 100:], far[..., 100:])


def test_a_saved_dial_loads_as_it_was(model, network, x, disturb):
    disturb(model).save("dial")
    loaded = ftn.load("dial", network=network if isinstance(network, nn.Sequential) else None)
    assert loaded.method == model.method
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert_close(loaded(x, alpha=0.6), model(x, alpha=0.6))


def test_threads_with_different_alphas_do_not_disturb_each_other(model, x, disturb):
    disturb(model)
    alphas = [index / 15 for index in range(16)]
    expected = [model(x, alpha=alpha) for alpha in alphas]
    with ThreadPoolExecutor(4) as executor:
        assert_close(list(executor.map(lambda alpha: model(x, alpha=alpha), alphas)), expected)
