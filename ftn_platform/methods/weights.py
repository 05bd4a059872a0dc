"""Weights as a function of α: the mechanism of every method that folds."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ftn_platform.errors import UserError
from ftn_platform.methods.method import Adapter, fit_map

Transition = Callable[[torch.Size], nn.Module]
"""Given the shape of a stack of weights, makes the module that takes the stack to its values at α = 1."""


class Offset(nn.Module):
    """The freest transition: one learned difference for each weight."""

    def __init__(self, shape: torch.Size) -> None:
        super().__init__()
        # Flat, because `Module.to` cannot make a five-dimensional parameter channels-last.
        self.offset = nn.Parameter(torch.zeros(shape).view(shape[0], -1))

    def forward(self, stack: Tensor) -> Tensor:
        return stack + self.offset.view(stack.shape)


def filter_transitions(layers: dict[str, nn.Conv2d], transition: Transition) -> dict[nn.Parameter, Transition]:
    """`transition` for each layer's filters, and an offset for each bias."""
    transitions: dict[nn.Parameter, Transition] = {}
    for name, layer in layers.items():
        if not isinstance(layer.weight, nn.Parameter):
            raise UserError(f"Layer '{name}' derives its filters at run time, so they cannot be adapted.")
        transitions[layer.weight] = transition
        if isinstance(layer.bias, nn.Parameter):
            transitions[layer.bias] = Offset
    return transitions


class WeightAdapter(Adapter):
    """Blends weights with their transitions: f(α) = (1 − α)·f + α·T(f).

    Weights of one shape are stacked, so a step costs a few kernels per shape, not per layer.
    """

    def __init__(self, network: nn.Module, transitions: dict[nn.Parameter, Transition]) -> None:
        """`transitions` maps the parameters to adapt to what adapts them."""
        super().__init__()
        stacks: dict[tuple[Transition, torch.Size], list[str]] = defaultdict(list)
        for name, parameter in network.named_parameters():
            if parameter in transitions:
                stacks[transitions[parameter], parameter.shape].append(name)
        self.layers = [
            name
            for name, layer in network.named_modules()
            if any(parameter in transitions for parameter in layer.parameters(recurse=False))
        ]
        self.stacks = list(stacks.values())
        self.transitions = nn.ModuleList(
            transition(torch.Size([len(names), *shape])) for (transition, shape), names in stacks.items()
        )

    def weights(self, network: nn.Module, alpha: Tensor | float) -> dict[str, Tensor]:
        """The adapted parameters of `network` at `alpha`, by name."""
        parameters = dict(network.named_parameters())
        weights: dict[str, Tensor] = {}
        for names, transition in zip(self.stacks, self.transitions, strict=True):
            base = _stack([parameters[name] for name in names])
            # The change is small beside the weights, and half precision would round it away.
            with torch.autocast(base.device.type, enabled=False):
                blended = torch.lerp(base, transition(base), alpha)
            weights.update(zip(names, blended.unbind(), strict=True))
        return weights

    def forward(self, network: nn.Module, x: Tensor, alpha: Tensor) -> Tensor:
        if alpha.ndim == 0:
            return functional_call(network, self.weights(network, alpha), (x,))
        output, every_layer_ran = self._mixed(network, x.clone(), alpha)
        # A layer that never ran may be unused, or the network may use its weights where no map reaches them.
        if not every_layer_ran:
            mapped, _ = self._mixed(network, x.clone(), torch.ones_like(alpha))
            if not torch.allclose(mapped, self(network, x.clone(), alpha.new_ones(())), rtol=1e-3, atol=1e-3):
                raise UserError("This network uses weights without calling their layers. Give α as a number.")
        return output

    def _mixed(self, network: nn.Module, x: Tensor, alpha: Tensor) -> tuple[Tensor, bool]:
        """The paper's equation 3: each adapted layer runs at both ends, and the map mixes the outputs."""
        far, waiting = _with_weights(network, self.weights(network, 1.0)), set(self.layers)

        def mix(name: str, near: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> Tensor:
            if output.ndim != 4 or next(near.children(), None) is not None:
                raise UserError(f"An α-map has no meaning for layer '{name}'. Give α as a number.")
            waiting.discard(name)
            return torch.lerp(output, far.get_submodule(name)(*inputs), fit_map(alpha, output))

        with ExitStack() as hooks:
            for name in self.layers:
                hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(mix, name)))
            return network(x), not waiting

    @torch.no_grad()
    def fold(self, network: nn.Module, alpha: float) -> nn.Module:
        """A copy of `network` that computes what `forward` does at `alpha`."""
        weights = self.weights(network, alpha)
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise UserError("The dial has weights that are not finite. Adapt it again with a lower learning rate.")
        folded = copy.deepcopy(network)
        for name, weight in weights.items():
            folded.get_parameter(name).copy_(weight)
        return folded


def _stack(weights: Sequence[Tensor]) -> Tensor:
    """Stacks without changing the memory layout, which decides how a convolution rounds."""
    if weights[0].is_contiguous() or weights[0].ndim != 4:
        return torch.stack(list(weights))
    return torch.stack([weight.movedim(1, -1) for weight in weights]).movedim(-1, 2)


def _with_weights(network: nn.Module, weights: dict[str, Tensor]) -> nn.Module:
    """A copy of the modules that holds `weights` themselves, so that gradients reach them."""
    tensors = {id(parameter): weights.get(name, parameter) for name, parameter in network.named_parameters()}
    return copy.deepcopy(network, tensors)
