"""What holds for every method, on every network."""

import copy
import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ftn_platform as ftn
from ftn_platform.inference import run_tiled
from ftn_platform.networks import Moments, ReplacedStatistics

FOLDING = [ftn.FTN(), ftn.FTN(groups=4, depth=3), ftn.FTN(spatial=True), ftn.FullFTN(), ftn.DNI(), ftn.AdaFM(kernel=1)]
OTHERS = [ftn.AdaFM(), ftn.CFSNet(), ftn.DynamicNet()]


def foreign():
    network = nn.Sequential(
        nn.Sequential(
            nn.Conv2d(3, 8, 5, padding=2, bias=False, padding_mode="reflect"), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
        ),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.Conv2d(8, 3, 1),
    )
    network[2].weight = network[1].weight
    network(torch.rand(4, 3, 8, 8))  # Gives the normalisation statistics of its own.
    return network.eval()


NETWORKS = {
    "adafm-net": lambda: ftn.build_network("adafm-net", channels=8, blocks=2).to(memory_format=torch.channels_last),
    "cfsnet": lambda: ftn.build_network("cfsnet-30", channels=8, blocks=2, scale=2, skip=True),
    "esrgan": lambda: ftn.build_network("esrgan", channels=4, blocks=1, scale=2),
    "transform-net": lambda: ftn.build_network("transform-net", channels=4, blocks=1),
    "foreign": foreign,
}
PRETRAINED = "Compact DnCNN DRUNet ESRGAN HAT NAFNet PLKSR RCAN SAFMN SPAN SwiftSRGAN SwinIR Swin2SR MoSR"


def cases():
    for name, method in itertools.product([*NETWORKS, *PRETRAINED.split()], FOLDING + OTHERS):
        slow = name not in NETWORKS and method != ftn.FTN()
        yield pytest.param((name, method), id=f"{name}-{method.label}", marks=[pytest.mark.service] * slow)


@pytest.fixture(params=cases())
def case(request):
    return request.param


@pytest.fixture
def network(case, checkpoint):
    name = case[0]
    return NETWORKS[name]() if name in NETWORKS else ftn.build_network("pretrained", checkpoint=checkpoint(name))


@pytest.fixture
def model(case, network):
    name, method = case
    if isinstance(method, ftn.CFSNet | ftn.DynamicNet) and not hasattr(network, "stages"):
        own = (name for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d) and "mean" not in name)
        method = type(method)(layers={"foreign": ["0", "2"], "SPAN": ["model.conv_cat"]}.get(name, [next(own)]))
    return ftn.attach(network, method)


@pytest.fixture
def x():
    return torch.rand(2, 3, 13, 16)


def test_a_new_dial_changes_no_output(model, network, x):
    for alpha in (0, 0.37, 1):
        assert torch.equal(model(x, alpha=alpha), network(x))


def test_training_moves_only_the_adapter_and_leaves_alpha_zero_exact(model, network, x):
    before, target = copy.deepcopy(network.state_dict()), torch.rand_like(network(x)) / 4
    optimiser = torch.optim.Adam(model.train().parameters(), 1e-3)
    for _ in range(3):
        optimiser.zero_grad()
        (model(x, alpha=1) - target).square().mean().backward()
        optimiser.step()
    assert_close(model.network.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(model(x, alpha=0), network(x))
    assert torch.equal(model.network(x), network(x))
    assert (model(x, alpha=1) - target).square().mean() < (network(x) - target).square().mean()
    assert all(parameter.requires_grad for parameter in network.parameters()), "the caller's network was frozen"


def test_folded_equals_unfolded_or_the_method_says_that_it_cannot_fold(model, network, x, disturb):
    disturb(model)
    assert model.folds == (model.method in FOLDING)
    if not model.folds:
        with pytest.raises(ftn.UserError, match="does not fold"):
            model.fold(0.4)
        return
    for alpha in (0, 0.4, 1):
        folded = model.fold(alpha)
        assert type(folded) is type(network)
        assert folded.state_dict().keys() == network.state_dict().keys()
        assert_close(folded(x), model(x, alpha=alpha))


def test_a_constant_map_equals_the_number_in_values_and_gradients(model, x, disturb):
    disturb(model).double()
    outputs = [model(x.double(), alpha=alpha) for alpha in (0.25, torch.full((2, 1, 13, 16), 0.25))]
    assert_close(*outputs)
    learned = list(model.adapter.parameters())
    assert_close(*(torch.autograd.grad(y.square().mean(), learned, materialize_grads=True) for y in outputs))


def test_a_map_gives_each_region_its_own_alpha(case, model, disturb):
    if case[0] not in NETWORKS and (model.traits.pools or not model.traits.local):
        pytest.skip("Each region affects the other.")
    disturb(model, 0.1)
    x, alpha = torch.rand(1, 3, 9, 201), torch.zeros(1, 1, 9, 201)
    alpha[..., 100:] = 1
    # Instance normalisation would tie the regions together, so it gets fixed statistics.
    with ReplacedStatistics(lambda x, _: Moments(1, torch.zeros_like(x[..., :1, :1]), torch.ones_like(x[..., :1, :1]))):
        mixed, at_zero, at_one = (model(x, alpha=value) for value in (alpha, 0, 1))
    assert (at_zero - at_one).abs().mean() > 1e-4
    assert_close((mixed[..., :30], mixed[..., -30:]), (at_zero[..., :30], at_one[..., -30:]))


@torch.no_grad()
def test_tiles_add_up_to_the_whole_image(case, model, disturb):
    disturb(model).double()
    x = torch.rand(1, 3, 7, 230, dtype=torch.float64) * torch.linspace(1, 0, 230)
    traits = replace(model.traits, activations=10**6)  # Too large to run whole.
    exact = case[0] in NETWORKS or (traits.local and not traits.pools)
    tiled = run_tiled(model.at(0.7), x, traits, tile=(18 if exact else 80) * traits.scale)
    assert_close(tiled, model(x, alpha=0.7), rtol=1e-9, atol=1e-9 if exact else 0.5 / 255)


def test_a_saved_or_copied_dial_is_as_it_was(model, network, x, disturb):
    disturb(model).save("dial")
    loaded = ftn.load("dial", network=network if isinstance(network, nn.Sequential) else None)
    assert loaded.method == model.method
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    for other in (loaded, copy.deepcopy(model)):
        assert_close(other(x, alpha=0.6), model(x, alpha=0.6))


def test_threads_with_different_alphas_do_not_disturb_each_other(model, x, disturb):
    disturb(model)
    alphas = [index / 7 for index in range(8)]
    expected = [model(x, alpha=alpha) for alpha in alphas]
    with ThreadPoolExecutor(4) as executor:
        assert_close(list(executor.map(lambda alpha: model(x, alpha=alpha), alphas)), expected)
