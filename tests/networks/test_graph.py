"""A user's own network in a saved model."""

import json
import logging
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ftn_platform as ftn
from ftn_platform.inference import run_tiled
from ftn_platform.networks.graph import Graph, operation


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 3, padding=1))

    def forward(self, x):
        x = functional.leaky_relu(x, inplace=True)
        return x + self.inner(x) * x.mean((2, 3), keepdim=True).sigmoid()


class UNet(nn.Module):
    """Pads by itself, shares a module and a weight, and has constants, batch statistics and a hook."""

    def __init__(self):
        super().__init__()
        self.head = nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect")
        self.down = nn.Sequential(nn.Conv2d(4, 4, 2, stride=2, bias=False), nn.BatchNorm2d(4), nn.PReLU(4))
        self.block = self.again = Block()
        self.up, self.tail = nn.ConvTranspose2d(4, 4, 2, stride=2), nn.Conv2d(8, 3, 1)
        self.up.bias = self.head.bias
        self.gain, self.mean = nn.Parameter(torch.tensor(0.5)), torch.rand(1, 3, 1, 1)
        self.register_buffer("shift", torch.rand(3, 1, 1), persistent=False)
        self.tail.register_forward_hook(lambda module, inputs, output: output.tanh())

    def forward(self, x):
        height, width = x.shape[2:]
        fine = self.head(functional.pad(x - self.mean, (0, -width % 2, 0, -height % 2), "replicate"))
        coarse = self.up(self.again(self.block(self.down(fine))))
        coarse[:, 0] += torch.ones(1, device=x.device)
        return x + self.gain * self.tail(torch.cat([fine, coarse], 1))[..., :height, :width] + self.shift


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.qkv = nn.Conv2d(3, 4, 1), nn.LayerNorm(4), nn.Linear(4, 36)

    def forward(self, x):
        tokens = self.qkv(self.norm(self.embed(x).flatten(2).transpose(1, 2))).transpose(1, 2)
        query, key, value = tokens.chunk(3, dim=1)
        weights = (functional.normalize(query, dim=-1) @ functional.normalize(key, dim=-1).mT).softmax(-1)
        detail = functional.pixel_shuffle((weights @ value).view(x.shape[0], 12, *x.shape[2:]), 2)
        return detail + functional.interpolate(x, scale_factor=2, mode="bicubic")


def reloaded(model):
    model.save("dial")
    return ftn.load("dial")


@pytest.mark.parametrize(
    ("network", "method"),
    [
        (UNet, ftn.FTN()),
        (UNet, ftn.AdaFM()),
        (UNet, ftn.CFSNet(layers=["down"])),
        (Attention, ftn.DNI()),
        (lambda: nn.Conv2d(1, 1, 3, padding=1), ftn.FullFTN()),
    ],
)
def test_it_loads_without_its_class_and_gives_the_same_output_at_any_size(disturb, network, method):
    model = disturb(ftn.attach(network(), method)).eval()
    loaded, colours = reloaded(model), model.traits.colours
    assert not any(type(module).__module__ == __name__ for module in loaded.modules())

    @given(count=st.integers(1, 3), height=st.integers(4, 40), width=st.integers(4, 40))
    def same(count, height, width):
        x = torch.rand(count, colours, height, width)
        assert_close(loaded(x, alpha=0.6), model(x, alpha=0.6))

    same()
    assert loaded(torch.rand(1, colours, 1, 1), alpha=1).shape[2:] == (model.traits.scale,) * 2
    x = torch.rand(1, colours, 8, 8)
    assert_close(reloaded(loaded)(x, alpha=1), ftn.load("dial", network=model.network)(x, alpha=1))


def test_a_loaded_graph_folds_takes_maps_tiles_and_exports(disturb):
    network = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(4, 3, 3, padding=1))
    model = disturb(ftn.attach(network, ftn.FTN()))
    loaded, x, alpha = reloaded(model), torch.rand(1, 3, 70, 90), torch.rand(1, 1, 70, 90)
    assert_close(loaded(x, alpha=alpha), model(x, alpha=alpha))
    assert loaded.traits.reach < 8
    assert_close(run_tiled(loaded.fold(0.3), x, loaded.traits, tile=32), model(x, alpha=0.3))
    assert ftn.export(loaded, "dial.onnx") < 1e-5
    ftn.export(loaded, "plain.pth", 0.3)
    network.load_state_dict(torch.load("plain.pth"))
    assert_close(ftn.build_network("pretrained", checkpoint="plain.pth")(x), network(x))


class Branching(nn.Conv2d):
    def __init__(self, rule):
        super().__init__(3, 3, 1)
        self.rule = rule

    def forward(self, x):
        return super().forward(x) * (2 if self.rule(x) else 1)


def test_a_network_that_branches_on_a_stride_is_padded_to_it():
    model, x = ftn.attach(Branching(lambda x: x.shape[3] % 8 == 0), ftn.FTN()), torch.rand(1, 3, 16, 16)
    assert_close(reloaded(model)(x[..., :13], alpha=0), model(x, alpha=0)[..., :13])


@pytest.mark.parametrize("rule", [lambda x: x.shape[3] > 1000, lambda x: x.mean() > 0.9], ids=["size", "values"])
def test_a_network_with_no_graph_is_saved_with_a_warning_and_loads_with_its_class(caplog, monkeypatch, rule):
    monkeypatch.setattr(logging.getLogger("ftn_platform"), "propagate", True)  # The command line turns it off.
    ftn.attach(network := Branching(rule), ftn.FTN()).save("dial")
    assert "cannot be stored as a graph" in caplog.text
    with pytest.raises(ftn.UserError, match="network=net"):
        ftn.load("dial")
    assert_close(ftn.load("dial", network=Branching(rule)).network.weight, network.weight)


@pytest.mark.parametrize(
    "name",
    [
        *("aten.from_file.default", "aten.save.default", "aten._print.default", "aten.as_strided.default"),
        *("aten.empty.memory_format", "aten.set_.source_Tensor", "aten.resize_.default", "aten._unsafe_index.Tensor"),
        *("aten.add.__class__", "prims.add.default", "getattr", "eval"),
    ],
)
def test_only_listed_operations_exist(name):
    with pytest.raises(ftn.UserError, match="not among"):
        operation(name)


def test_an_edited_or_later_graph_is_refused_with_the_cause():
    ftn.attach(nn.Sequential(nn.Conv2d(3, 3, 1), nn.Tanh()), ftn.FTN()).save("dial")
    text = (file := Path("dial/model.json")).read_text()
    later = json.loads(text)
    later["network"]["format"] = Graph.model_fields["format"].default + 1
    cases = {
        "not among": text.replace("aten.tanh.default", "aten.from_file.default"),
        "damaged": text.replace('"Conv2d"', '"DataParallel"'),
        "Upgrade": json.dumps(later),
    }
    for cause, edited in cases.items():
        file.write_text(edited)
        with pytest.raises(ftn.UserError, match=cause):
            ftn.load("dial")
