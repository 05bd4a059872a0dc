"""Checking, on a small image, that training can move every layer that a method has chosen.

Some networks learn only in training mode: in evaluation mode SPAN derives its filters without gradients, and PLKSR
overwrites features that the backward pass needs.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ftn_platform.errors import UserError
from ftn_platform.methods.method import Adapter, Method, Reached
from ftn_platform.networks import clone, keeping_rng, noise

_SIDE = 32

log = logging.getLogger(__name__)


@contextmanager
def training_mode(modules: Iterable[nn.Module]) -> Iterator[None]:
    """For these modules alone, and not what is inside them."""
    for module in (modules := list(modules)):
        module.training = True
    try:
        yield
    finally:
        for module in modules:
            module.training = False


@torch.inference_mode(False)
@torch.enable_grad()
def survey(original: nn.Module, method: Method, colours: int) -> list[str]:
    """The names of the modules that must be in training mode for the adapter to learn. `original` is frozen."""
    with keeping_rng(original):
        torch.default_generator.manual_seed(0)  # torch.manual_seed would also reseed every GPU.
        return _survey(clone(original), method, colours)


def _survey(network: nn.Module, method: Method, colours: int) -> list[str]:
    with torch.no_grad():
        adapter = method.adapter(network).to(next(network.parameters()))
        for parameter in adapter.parameters():
            parameter.add_(torch.randn(parameter.shape).to(parameter), alpha=0.01)
        x = noise(network, 1, colours, _SIDE, _SIDE)
        if (expected := _output(adapter, network, x)) is None:
            x = noise(network, 1, colours, 2 * _SIDE, 2 * _SIDE)
        if (expected := _output(adapter, network, x)) is None:
            log.warning("The network does not take a %d×%d image, so its layers were not checked.", *x.shape[2:])
            return []

    names: list[str] = []
    plain = best = _reached(adapter, network, x)
    if plain.missed:
        # torch's own layers stay as they are: training mode would bring dropout and batch statistics.
        custom = {
            name: module
            for name, module in network.named_modules()
            if not type(module).__module__.startswith("torch.nn")
            and not isinstance(module, nn.modules.batchnorm._NormBase)
            and next(module.parameters(), None) is not None
        }
        with training_mode(custom.values()):
            other, output = _reached(adapter, network, x), _output(adapter, network, x)
        same = output is not None and (output - expected).abs().max() <= 1e-3 * expected.abs().max()
        if same and len(other.missed) < len(plain.missed):
            best, names = other, list(custom)

    if best.failure:
        raise UserError(f"Gradients cannot pass through this network, so it cannot be adapted: {best.failure}")
    if best.blocked:
        raise UserError(
            f"The network overwrites or detaches the weights of {_some(best.blocked)} at run time, so training "
            "cannot move them. Choose other layers with layers=[…]."
        )
    if len(best.missed) == len(adapter.layers):
        raise UserError(f"The network never runs {_some(best.missed)}. Choose other layers with layers=[…].")
    if unused := [name for name in best.missed if name in plain.missed and name not in plain.blocked]:
        log.warning("The network did not run %s on a test image, so that may stay unadapted.", _some(unused))
    return names


@torch.no_grad()
def _output(adapter: Adapter, network: nn.Module, x: Tensor) -> Tensor | None:
    try:
        output = adapter(network, x.clone(), x.new_ones(()))
    except Exception:  # A network can object in any way.
        return None
    return output if isinstance(output, Tensor) else None


def _reached(adapter: Adapter, network: nn.Module, x: Tensor) -> Reached:
    try:
        return adapter.reached(network, x)
    except Exception as error:
        return Reached(missed=list(adapter.layers), failure=str(error).partition(":")[0])


def _some(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
