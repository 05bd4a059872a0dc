import math

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ftn_platform as ftn

LAYOUTS = st.sampled_from([torch.contiguous_format, torch.channels_last])


def plain_transition(filters, layers, slopes, groups, spatial):
    """The paper's FTN for one layer: ordinary convolutions over C_in images of C_out × k × k."""
    channels = len(filters)
    x = filters.transpose(0, 1)
    for index, layer in enumerate(layers):
        if index:
            x = functional.prelu(x, slopes[index - 1])
        if spatial:
            identity = functional.pad(torch.ones(1, 1), (1, 1, 1, 1))
            x = functional.conv2d(x, (identity + layer)[:, None], padding=1, groups=channels)
        else:
            kernel = (torch.eye(layer.shape[-1]) + layer).reshape(channels, -1, 1, 1)
            x = functional.conv2d(x, kernel, groups=math.gcd(groups, channels))
    return x.transpose(0, 1)


def plain_weights(model, alpha):
    weights = {}
    for names, transition in zip(model.adapter.stacks, model.adapter.transitions, strict=True):
        for index, name in enumerate(names):
            base = model.network.get_parameter(name)
            if name.endswith("bias"):
                adapted = base + transition.offset[index]
            else:
                layers = [layer.chunk(len(names))[index] for layer in transition.layers]
                slopes = [slope[index] for slope in transition.slopes]
                adapted = plain_transition(base, layers, slopes, model.method.groups, model.method.spatial)
            weights[name] = (1 - alpha) * base + alpha * adapted
    return weights


@given(st.sampled_from([4, 6, 8]), st.integers(1, 9), st.integers(1, 4), st.booleans(), st.floats(0.1, 1), LAYOUTS)
def test_the_batched_ftn_equals_a_plain_per_layer_one(disturb, channels, groups, depth, spatial, alpha, layout):
    network = ftn.build_network("adafm-net", channels=channels, blocks=2).to(torch.float64, memory_format=layout)
    model = disturb(ftn.attach(network, ftn.FTN(groups=groups, depth=depth, spatial=spatial)), 0.2)
    x = torch.rand(2, 3, 10, 10, dtype=torch.float64)
    outputs = model(x, alpha=alpha), torch.func.functional_call(network, plain_weights(model, alpha), x)
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(y.square().sum(), list(model.adapter.parameters())) for y in outputs))


def test_the_number_of_products_does_not_grow_with_the_layers():
    def products(blocks):
        model = ftn.attach(ftn.build_network("adafm-net", channels=8, blocks=blocks), ftn.FTN())
        with torch.profiler.profile() as profile:
            model(torch.rand(1, 3, 8, 8), alpha=0.5)
        return sum(event.name == "aten::bmm" for event in profile.events())

    assert products(1) == products(8) == 8  # Four shapes of filter, two layers each.


def test_a_map_follows_equation_3(disturb):
    model = disturb(ftn.attach(nn.Conv2d(3, 3, 3, padding=1), ftn.FTN()))
    x, alpha = torch.rand(2, 3, 9, 9), torch.rand(2, 1, 9, 9)
    assert_close(model(x, alpha=alpha), (1 - alpha) * model.fold(0)(x) + alpha * model.fold(1)(x))


@given(st.booleans(), st.sampled_from([0, 1e-4, 1e-2]))
def test_autocast_rounds_the_change_and_not_the_filters(disturb, spatial, size):
    network = ftn.build_network("adafm-net", channels=8, blocks=1)
    model = disturb(ftn.attach(network, ftn.FTN(spatial=spatial)), size)
    expected = model.adapter.weights(model.network, 0.5)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(model.adapter.weights(model.network, 0.5), expected, rtol=0, atol=size / 100)
