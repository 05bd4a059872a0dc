"""Deep Network Interpolation (Wang et al. 2019)."""

from functools import partial
from typing import Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from upath import UPath

from ftn_platform.methods.method import Adapter, Method
from ftn_platform.methods.weight_adapter import Offset, Transition, WeightAdapter, named_weights
from ftn_platform.networks import Pretrained


class DNI(Method):
    """Blends two sets of weights. The second is fine-tuned from the first, or comes from a checkpoint."""

    name: str = "dni"
    checkpoint: str | None = Field(None, min_length=1)
    """The weights at α = 1, of the same architecture as the base. Setting it chooses this method."""

    @property
    def learning_rate(self) -> float:
        return 1e-3

    def adapter(self, network: nn.Module) -> Adapter:
        layers = self.chosen(network, (nn.Module,)).values()
        transitions: dict[Tensor, Transition] = {
            parameter: Replacement if self.checkpoint else Offset
            for layer in layers
            for parameter in layer.parameters(recurse=False)
        }
        if self.checkpoint:  # It has its own batch statistics too.
            fixed = partial(Replacement, learned=False)
            transitions |= {buffer: fixed for layer in layers for buffer in layer.buffers(recurse=False)}
        adapter = WeightAdapter(network, {key: own for key, own in transitions.items() if key.is_floating_point()})
        if self.checkpoint:
            _replace_with(adapter, network)
        return adapter

    def initialise(self, adapter: Adapter, network: nn.Module) -> None:
        if self.checkpoint:
            assert isinstance(adapter, WeightAdapter)
            _replace_with(adapter, Pretrained(checkpoint=self.checkpoint).build_like(network))

    def stored(self, folder: UPath) -> Self:
        if not self.checkpoint:
            return self
        return self.model_copy(update={"checkpoint": Pretrained(checkpoint=self.checkpoint).stored(folder).checkpoint})

    def inputs(self) -> dict[str, Any]:
        content = {"checkpoint": Pretrained(checkpoint=self.checkpoint).inputs()} if self.checkpoint else {}
        return super().inputs() | content


class Replacement(nn.Module):
    """A transition that holds the weights at α = 1 themselves. An offset from the base would round them."""

    values: Tensor

    def __init__(self, shape: torch.Size, learned: bool = True) -> None:
        super().__init__()
        values = torch.zeros(shape).view(shape[0], -1)  # Flat for the same reason as `Offset`.
        self.values = nn.Parameter(values) if learned else nn.Buffer(values)

    def forward(self, stack: Tensor) -> Tensor:
        return torch.empty_like(stack).copy_(self.values.view(stack.shape))  # In the base's memory layout.


@torch.no_grad()
def _replace_with(adapter: WeightAdapter, network: nn.Module) -> None:
    weights = named_weights(network)
    for names, transition in zip(adapter.stacks, adapter.transitions, strict=True):
        assert isinstance(transition, Replacement)
        transition.values.data = torch.stack([weights[name].flatten() for name in names])
