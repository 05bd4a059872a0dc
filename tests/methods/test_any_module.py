"""`attach` on networks with layers and habits that ours lack."""

import logging

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations
from torch.testing import assert_close

import ftn_platform as ftn

X = torch.rand(2, 3, 8, 8)


def moved(model):
    """The parameters of the base that a few steps of training change at α = 1."""
    optimiser = torch.optim.Adam(model.adapter.parameters(), 1e-2)
    for _ in range(2):
        optimiser.zero_grad()
        model(X, alpha=1).square().mean().backward()
        optimiser.step()
    assert_close(model.fold(0.6)(X), model(X, alpha=0.6))
    adapted = dict(model.fold(1).named_parameters())
    return {name for name, base in model.network.named_parameters() if not torch.equal(base, adapted[name])}


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(3, 6, 2, stride=2, groups=3)
        self.norm = nn.BatchNorm2d(6)
        self.linear = nn.Linear(6, 6)
        self.along = nn.Conv1d(1, 1, 3, padding=1)
        self.up = nn.ConvTranspose2d(6, 3, 2, stride=2, groups=3)

    def forward(self, x):
        features = self.linear(self.norm(self.down(x)).movedim(1, 3)).movedim(3, 1)
        return self.up(features * self.along(features.mean((2, 3))[:, None])[:, 0, :, None, None])


@pytest.mark.parametrize("method", [ftn.FTN(), ftn.FTN(spatial=True), ftn.FTN(groups=3)], ids=lambda m: m.label)
def test_every_kind_of_filter_is_adapted_and_batch_statistics_stay(method):
    model = ftn.attach(Mixed(), method).train()
    assert moved(model) == {name for name, _ in Mixed().named_parameters() if not name.startswith("norm")}
    assert model.network.norm.num_batches_tracked == 0


@given(groups=st.sampled_from([1, 2]), inputs=st.integers(1, 3), outputs=st.integers(1, 3))
def test_a_transposed_convolution_has_its_output_channels_mixed(groups, inputs, outputs):
    layer = nn.ConvTranspose2d(inputs * groups, outputs * groups, 2, groups=groups, bias=False)
    model = ftn.attach(layer, ftn.FTN(depth=1, groups=groups))
    (mixing,) = model.adapter.parameters()
    mixing.data.normal_()
    x = torch.rand(1, inputs * groups, 4, 4)
    expected = layer(x) + torch.einsum("oi,bihw->bohw", torch.block_diag(*mixing), layer(x))
    assert_close(model(x, alpha=1), expected)


@pytest.mark.parametrize("method", [ftn.FTN, ftn.DNI])
def test_patterns_choose_layers_with_all_inside_them(method):
    network = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Sequential(nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1, bias=False)))
    assert moved(ftn.attach(network, method(layers=["1"]))) == {"1.0.weight", "1.0.bias", "1.1.weight"}
    assert moved(ftn.attach(network, method(layers=["*.1", "0"]))) == {"0.weight", "0.bias", "1.1.weight"}
    with pytest.raises(ftn.UserError, match="Unknown layer 'body"):
        ftn.attach(network, method(layers=["body.*"]))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "derive",
    [parametrizations.weight_norm, parametrizations.spectral_norm, nn.utils.weight_norm, nn.utils.spectral_norm],
)
def test_normalised_weights_are_adapted_through_what_they_derive_from(derive):
    network = nn.Sequential(derive(nn.Conv2d(3, 3, 3, padding=1)))
    network(X)
    assert moved(ftn.attach(network, ftn.FTN())) == {name for name, _ in network.named_parameters()}


def test_a_module_that_is_used_twice_keeps_its_base_weights():
    network = nn.Sequential(layer := nn.Conv2d(3, 3, 1), nn.Tanh(), layer)
    model = ftn.attach(network, ftn.FTN())
    assert moved(model) == {"0.weight", "0.bias"}
    assert torch.equal(model(X, alpha=0), network(X))


class Habit(nn.Module):
    def __init__(self, habit):
        super().__init__()
        self.habit, self.plain, self.odd = habit, nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1, bias=False)
        self.register_buffer("source", torch.rand(3, 3, 1, 1))

    def forward(self, x):
        if self.habit == "bypassed":
            x = functional.conv2d(x, self.odd.weight)
        elif self.habit == "detached":
            x = functional.conv2d(x, self.odd.weight.detach())
        elif self.habit == "overwritten":
            self.odd.weight.data = self.source.clone()
            x = self.odd(x)
        elif self.habit == "no gradients":
            return self.plain(x).sigmoid().mul_(2)
        return self.plain(x)


def test_a_bypassed_layer_is_adapted():
    assert "odd.weight" in moved(ftn.attach(Habit("bypassed"), ftn.FTN()))


@pytest.mark.parametrize("habit", ["detached", "overwritten"])
def test_a_layer_that_training_cannot_move_is_refused_by_name_unless_it_is_left_out(habit):
    with pytest.raises(ftn.UserError, match="weights of 'odd'"):
        ftn.attach(Habit(habit), ftn.FTN())
    assert moved(ftn.attach(Habit(habit), ftn.FTN(layers=["plain"]))) == {"plain.weight", "plain.bias"}


def test_an_unused_layer_is_named(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ftn_platform"), "propagate", True)  # The command line turns it off.
    ftn.attach(Habit("unused"), ftn.FTN())
    assert "did not run 'odd'" in caplog.text


@pytest.mark.parametrize(
    ("network", "reason"),
    [(Habit("no gradients"), "Gradients cannot pass"), (nn.ReLU(), "no parameters"), (nn.PReLU(), "needs 1 layer")],
)
def test_a_network_that_cannot_work_is_refused_with_the_reason(network, reason):
    with pytest.raises(ftn.UserError, match=reason):
        ftn.attach(network, ftn.FTN())


def test_span_learns_in_the_layers_that_it_derives_its_filters_from(checkpoint):
    model = ftn.attach(ftn.build_network("pretrained", checkpoint=checkpoint("SPAN", norm=False)), ftn.FTN())
    assert {"model.block_3.c2_r.conv.1.weight", "model.conv_1.sk.weight"} <= moved(model)
