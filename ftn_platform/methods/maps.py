"""α as a map."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ftn_platform.methods.method import fit_map

_KNOTS = 5
_PIXELWISE = (nn.Conv2d, nn.ConvTranspose2d, nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.PReLU)

_every_knot = ContextVar("every_knot", default=False)


@contextmanager
def same_calls_for_any_map() -> Iterator[None]:
    """Inside, the values of a map do not change which layers run, so that tiles can share statistics call by call."""
    token = _every_knot.set(True)
    try:
        yield
    finally:
        _every_knot.reset(token)


class Unfit(Exception):
    """A layer's output is not laid out as the images are."""


def check_fit(output: Tensor, images: Tensor) -> None:
    if output.ndim != 4 or len(output) != len(images):
        raise Unfit


def mix_layers(
    network: nn.Module, layers: Sequence[str], far: Mapping[str, Tensor], x: Tensor, alpha: Tensor
) -> Tensor | None:
    """The paper's equation 3: each layer also runs with its `far` weights, and the map mixes the two outputs.

    None if that has no meaning: some layer works on tokens or windows, or its weights are used without calling it.
    """
    modules = [network.get_submodule(name) for name in layers]
    if not all(isinstance(module, _PIXELWISE) and not list(module.children()) for module in modules):
        return None
    if not all(name.rpartition(".")[2] in ("weight", "bias") for name in far):
        return None
    # This copy holds the far weights themselves, so that gradients reach them.
    twin = copy.deepcopy(network, {id(weight): far.get(name, weight) for name, weight in network.named_parameters()})
    waiting = set(layers)

    def mix(name: str, near: nn.Module, inputs: tuple[Any, ...], options: dict[str, Any], output: Tensor) -> Tensor:
        check_fit(output, x)
        waiting.discard(name)
        return torch.lerp(output, twin.get_submodule(name)(*inputs, **options), fit_map(alpha, output))

    with ExitStack() as hooks:
        for name, module in zip(layers, modules, strict=True):
            hooks.enter_context(module.register_forward_hook(partial(mix, name), with_kwargs=True))
        try:
            output = network(x.clone())
        except Unfit:
            return None
    return None if waiting else output


def mix_outputs(run: Callable[[Tensor, Tensor], Tensor], x: Tensor, alpha: Tensor) -> Tensor:
    """Runs the whole network at a few values of α, and gives each pixel the blend of the two nearest to its own.

    They are fixed, so that the tiles of an image agree. A constant map needs only its own α.
    """
    low, high = alpha.detach().aminmax()
    if low == high and not _every_knot.get():
        return run(x.clone(), low)
    output = torch.zeros(()).to(x)
    for knot in torch.linspace(0, 1, _KNOTS).to(alpha):
        share = (1 - (alpha - knot).abs() * (_KNOTS - 1)).clamp(min=0)
        if share.any() or _every_knot.get():
            at_knot = run(x.clone(), knot)
            output = output + at_knot * fit_map(share, at_knot)
    return output
