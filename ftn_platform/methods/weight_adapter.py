"""Adapters that make the weights a function of α. They can be folded into a plain network."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ftn_platform.errors import UserError
from ftn_platform.methods.alpha_maps import mix_layers, mix_outputs
from ftn_platform.methods.method import Adapter, GradientFlow
from ftn_platform.networks import clone

Transition = Callable[[torch.Size], nn.Module]
"""Given the shape of a stack of weights, builds the module that maps the stack to its values at α = 1."""


class Offset(nn.Module):
    """An unconstrained transition: one learned offset for each weight."""

    def __init__(self, shape: torch.Size) -> None:
        super().__init__()
        # Flat, because `Module.to` cannot make a five-dimensional parameter channels-last.
        self.offset = nn.Parameter(torch.zeros(shape).view(shape[0], -1))

    def forward(self, stack: Tensor) -> Tensor:
        return stack + self.offset.view(stack.shape)


class WeightAdapter(Adapter):
    """Blends weights with their transitions: f(α) = (1 − α)·f + α·T(f).

    Weights of one shape are stacked, so a step costs a few kernels per shape, not per layer.
    """

    def __init__(self, network: nn.Module, transitions: Mapping[Any, Transition]) -> None:
        """`transitions` maps each parameter or buffer that is to be adapted to its transition."""
        super().__init__()
        stacks: dict[tuple[Transition, torch.Size], list[str]] = defaultdict(list)
        for name, parameter in named_weights(network).items():
            if parameter in transitions and parameter.numel():
                stacks[transitions[parameter], parameter.shape].append(name)
        self.layers = [
            name
            for name, layer in network.named_modules()
            if any(parameter in transitions for parameter in layer.parameters(recurse=False))
        ]
        self.stacks = list(stacks.values())
        adapted = {weight: name for name, weight in named_weights(network).items() if weight in transitions}
        self._names = {
            f"{prefix}.{key}".lstrip("."): adapted[weight]
            for prefix, layer in network.named_modules()
            for key, weight in (*layer._parameters.items(), *layer._buffers.items())
            if weight in adapted
        }
        """For each place where a weight is registered, its first name."""
        self.transitions = nn.ModuleList(
            transition(torch.Size([len(names), *shape])) for (transition, shape), names in stacks.items()
        )

    def weights(self, network: nn.Module, alpha: Tensor | float) -> dict[str, Tensor]:
        """The adapted parameters of `network` at `alpha`, by name."""
        parameters = named_weights(network)
        weights: dict[str, Tensor] = {}
        for names, transition in zip(self.stacks, self.transitions, strict=True):
            base = _stack([parameters[name] for name in names])
            blended = torch.lerp(base, transition(base).to(base.dtype), alpha)
            weights.update(zip(names, _unstack(blended), strict=True))
        return weights

    def forward(self, network: nn.Module, x: Tensor, alpha: Tensor) -> Tensor:
        if alpha.ndim == 0:
            return self._call(network, self.weights(network, alpha), x)
        mixed = mix_layers(network, self.layers, self.weights(network, 1.0), x, alpha)
        return mix_outputs(partial(self, network), x, alpha) if mixed is None else mixed

    def _call(self, network: nn.Module, weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
        # torch's own tying swaps twice in a module that has two names, and leaves these weights in it afterwards.
        placed = {place: weights[name] for place, name in self._names.items() if name in weights}
        return functional_call(network, placed, (x,), tie_weights=False)

    def gradient_flow(self, network: nn.Module, x: Tensor) -> GradientFlow:
        learned = dict(network.named_parameters())
        given = {name: weight.detach() for name, weight in self.weights(network, 1.0).items() if name in learned}
        leaves = {name: weight.clone().requires_grad_() for name, weight in given.items()}
        output = self._call(network, leaves, x.clone())
        if output.requires_grad:
            output.sum().backward()
        overwritten = {name for name in given if not torch.equal(leaves[name], given[name])}
        no_gradient = {name for name, leaf in leaves.items() if leaf.grad is None}
        with torch.no_grad():
            moved = {name: weight + (name in no_gradient) for name, weight in given.items()}
            used = bool(no_gradient) and not torch.allclose(self._call(network, moved, x.clone()), output, atol=1e-4)
        return GradientFlow(
            _owners(no_gradient | overwritten), _owners(overwritten | no_gradient if used else overwritten)
        )

    @torch.no_grad()
    def fold(self, network: nn.Module, alpha: float) -> nn.Module:
        """A copy of `network` that computes what `forward` does at `alpha`."""
        weights = self.weights(network, alpha)
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise UserError("The dial has weights that are not finite. Adapt it again with a lower learning rate.")
        folded = clone(network)
        targets = named_weights(folded)
        for name, weight in weights.items():
            targets[name].copy_(weight)
        return folded


def named_weights(network: nn.Module) -> dict[str, Tensor]:
    """The parameters, and then the buffers that a state dict holds."""
    stored = {
        f"{name}.{key}".lstrip("."): buffer
        for name, layer in network.named_modules()
        for key, buffer in layer.named_buffers(recurse=False)
        if key not in layer._non_persistent_buffers_set
    }
    return {**dict(network.named_parameters()), **stored}


def _stack(weights: Sequence[Tensor]) -> Tensor:
    """Stacks without changing the memory layout, which decides how a convolution rounds."""
    if weights[0].is_contiguous() or weights[0].ndim != 4:
        return torch.stack(list(weights))
    return torch.stack([weight.movedim(1, -1) for weight in weights]).movedim(-1, 2)


def _unstack(stack: Tensor) -> Sequence[Tensor]:
    """The inverse of `_stack`. Its backward pass stacks the gradients in the same memory layout."""
    if stack.is_contiguous() or stack.ndim != 5:
        return stack.unbind()
    return [weight.movedim(-1, 1) for weight in stack.movedim(2, -1).unbind()]


def _owners(parameters: set[str]) -> list[str]:
    return sorted({name.rpartition(".")[0] for name in parameters})
