"""Running a network with an α-map, which gives each pixel its own α."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ftn_platform.methods.method import resize_map

_KNOTS = 5
_PIXELWISE = (nn.Conv2d, nn.ConvTranspose2d, nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.PReLU)

_run_every_knot = ContextVar("every_knot", default=False)


@contextmanager
def fixed_call_order() -> Iterator[None]:
    """Makes the sequence of layer calls independent of the α-map's values, so tiles can share statistics by call."""
    token = _run_every_knot.set(True)
    try:
        yield
    finally:
        _run_every_knot.reset(token)


class LayoutMismatch(Exception):
    """A layer's output is not (B, C, H, W) with the images' batch size, so an α-map cannot be applied to it."""


def check_layout(output: Tensor, images: Tensor) -> None:
    if output.ndim != 4 or len(output) != len(images):
        raise LayoutMismatch


def mix_layers(
    network: nn.Module, layers: Sequence[str], adapted: Mapping[str, Tensor], x: Tensor, alpha: Tensor
) -> Tensor | None:
    """The paper's equation 3: each layer also runs with its `adapted` weights, and the map blends the outputs.

    Returns None if a layer works on tokens or windows, or if its weights are used without calling it.
    """
    modules = [network.get_submodule(name) for name in layers]
    if not all(isinstance(module, _PIXELWISE) and not list(module.children()) for module in modules):
        return None
    if not all(name.rpartition(".")[2] in ("weight", "bias") for name in adapted):
        return None
    # This copy holds the adapted tensors themselves, so that gradients reach them.
    adapted_network = copy.deepcopy(
        network, {id(weight): adapted.get(name, weight) for name, weight in network.named_parameters()}
    )
    not_called = set(layers)

    def mix(name: str, layer: nn.Module, inputs: tuple[Any, ...], options: dict[str, Any], output: Tensor) -> Tensor:
        check_layout(output, x)
        not_called.discard(name)
        return torch.lerp(output, adapted_network.get_submodule(name)(*inputs, **options), resize_map(alpha, output))

    with ExitStack() as hooks:
        for name, module in zip(layers, modules, strict=True):
            hooks.enter_context(module.register_forward_hook(partial(mix, name), with_kwargs=True))
        try:
            output = network(x.clone())
        except LayoutMismatch:
            return None
    return None if not_called else output


def mix_outputs(run: Callable[[Tensor, Tensor], Tensor], x: Tensor, alpha: Tensor) -> Tensor:
    """Runs the whole network at a few values of α, and gives each pixel the blend of the two nearest to its own.

    These values, the knots, are fixed so that all tiles of an image agree. A constant map needs just one run.
    """
    low, high = alpha.detach().aminmax()
    if low == high and not _run_every_knot.get():
        return run(x.clone(), low)
    output = torch.zeros(()).to(x)
    for knot in torch.linspace(0, 1, _KNOTS).to(alpha):
        share = (1 - (alpha - knot).abs() * (_KNOTS - 1)).clamp(min=0)
        if share.any() or _run_every_knot.get():
            at_knot = run(x.clone(), knot)
            output = output + at_knot * resize_map(share, at_knot)
    return output
