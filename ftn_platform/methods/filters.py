"""Treating the weights of any convolution or linear layer as a bank of 2D filters."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ftn_platform.errors import UserError
from ftn_platform.methods.weight_adapter import Offset, Transition

FILTER_LAYERS = (nn.modules.conv._ConvNd, nn.Linear)


def filter_transitions(layers: Mapping[str, nn.Module], transition: Transition) -> dict[nn.Parameter, Transition]:
    """Assigns `transition` to each layer's filters, and `Offset` to its other parameters, such as the bias.

    Under weight or spectral normalisation, the filters are the parameter that the weight is derived from.
    """
    transitions: dict[nn.Parameter, Transition] = {}
    for name, layer in layers.items():
        assert isinstance(layer, FILTER_LAYERS)
        derived = getattr(layer, "parametrizations", nn.Module())
        parameters = [*layer.parameters(recurse=False), *derived.parameters()]
        if not any(parameter.ndim > 1 for parameter in parameters):
            raise UserError(
                f"Layer '{name}' derives its filters at run time from something that it does not hold, so they "
                "cannot be adapted. Use DNI, or choose other layers with layers=[…]."
            )
        groups = getattr(layer, "groups", 0) if getattr(layer, "transposed", False) else 0
        as_filters = transition if layer.weight.ndim == 4 and not groups else AsFilters(transition, groups)
        for parameter in parameters:
            transitions.setdefault(parameter, as_filters if parameter.shape == layer.weight.shape else Offset)
    return transitions


@dataclass(frozen=True)
class AsFilters:
    """Applies a transition that expects the shape (L, C_out, C_in, k, k) to weights of another shape."""

    transition: Transition
    transposed_groups: int
    """The groups of a transposed convolution, whose weights list the input channels first; else 0."""

    def __call__(self, shape: torch.Size) -> nn.Module:
        return Rearranged(self.transition, shape, self.transposed_groups)


class Rearranged(nn.Module):
    def __init__(self, transition: Transition, shape: torch.Size, transposed_groups: int) -> None:
        super().__init__()
        self.groups = transposed_groups
        self.transition = transition(self._filters(torch.empty(shape, device="meta")).shape)

    def forward(self, stack: Tensor) -> Tensor:
        return self._swap(self.transition(self._filters(stack))).reshape(stack.shape)

    def _filters(self, stack: Tensor) -> Tensor:
        return self._swap(stack.reshape(*stack.shape[:3], -1, stack.shape[-1] if stack.ndim > 3 else 1))

    def _swap(self, stack: Tensor) -> Tensor:
        """Swaps the input and output channels within each group. It is its own inverse."""
        return stack.unflatten(1, (self.groups, -1)).transpose(2, 3).flatten(1, 2) if self.groups else stack
