"""Checking, on a small image, that gradients reach every layer that a method adapts.

Some networks learn only in training mode: in evaluation mode SPAN derives its filters without gradients, and PLKSR
overwrites features that the backward pass needs.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ftn_platform.errors import UserError
from ftn_platform.methods.method import Adapter, GradientFlow, Method
from ftn_platform.networks import clone, preserve_rng, probe_input

_SIDE = 32

log = logging.getLogger(__name__)


@contextmanager
def training_mode(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Puts these modules in training mode, without their submodules."""
    for module in (modules := list(modules)):
        module.training = True
    try:
        yield
    finally:
        for module in modules:
            module.training = False


@torch.inference_mode(False)
@torch.enable_grad()
def check_gradient_flow(original: nn.Module, method: Method, channels: int) -> list[str]:
    """Returns the names of the modules that pass gradients only in training mode.

    Raises `UserError` if a layer cannot be trained in either mode. `original` must be frozen, and is not changed.
    """
    with preserve_rng(original):
        torch.default_generator.manual_seed(0)  # torch.manual_seed would also reseed every GPU.
        return _check(clone(original), method, channels)


def _check(network: nn.Module, method: Method, channels: int) -> list[str]:
    with torch.no_grad():
        adapter = method.adapter(network).to(next(network.parameters()))
        for parameter in adapter.parameters():
            parameter.add_(torch.randn(parameter.shape).to(parameter), alpha=0.01)
        x = probe_input(network, 1, channels, _SIDE, _SIDE)
        if (expected := _output(adapter, network, x)) is None:
            x = probe_input(network, 1, channels, 2 * _SIDE, 2 * _SIDE)
        if (expected := _output(adapter, network, x)) is None:
            log.warning("The network does not take a %d×%d image, so its layers were not checked.", *x.shape[2:])
            return []

    names: list[str] = []
    plain = best = _gradient_flow(adapter, network, x)
    if plain.without_gradient:
        # torch's own layers stay as they are: training mode would turn on dropout and batch statistics.
        custom = {
            name: module
            for name, module in network.named_modules()
            if not type(module).__module__.startswith("torch.nn")
            and not isinstance(module, nn.modules.batchnorm._NormBase)
            and next(module.parameters(), None) is not None
        }
        with training_mode(custom.values()):
            other, output = _gradient_flow(adapter, network, x), _output(adapter, network, x)
        same = output is not None and (output - expected).abs().max() <= 1e-3 * expected.abs().max()
        if same and len(other.without_gradient) < len(plain.without_gradient):
            best, names = other, list(custom)

    if best.failure:
        raise UserError(f"Gradients cannot pass through this network, so it cannot be adapted: {best.failure}")
    if best.blocked:
        raise UserError(
            f"The network overwrites or detaches the weights of {_list_names(best.blocked)} at run time, so training "
            "cannot move them. Choose other layers with layers=[…]."
        )
    if len(best.without_gradient) == len(adapter.layers):
        raise UserError(
            f"The network never runs {_list_names(best.without_gradient)}. Choose other layers with layers=[…]."
        )
    if unused := [
        name for name in best.without_gradient if name in plain.without_gradient and name not in plain.blocked
    ]:
        log.warning("The network did not run %s on a test image, so that may stay unadapted.", _list_names(unused))
    return names


@torch.no_grad()
def _output(adapter: Adapter, network: nn.Module, x: Tensor) -> Tensor | None:
    try:
        output = adapter(network, x.clone(), x.new_ones(()))
    except Exception:  # A user's network can raise any exception.
        return None
    return output if isinstance(output, Tensor) else None


def _gradient_flow(adapter: Adapter, network: nn.Module, x: Tensor) -> GradientFlow:
    try:
        return adapter.gradient_flow(network, x)
    except Exception as error:
        return GradientFlow(without_gradient=list(adapter.layers), failure=str(error).partition(":")[0])


def _list_names(names: list[str]) -> str:
    return ", ".join(f"'{name}'" for name in names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
