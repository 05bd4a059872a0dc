"""What every method provides."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from ftn_platform.config import Named
from ftn_platform.errors import UserError


class Adapter(nn.Module, ABC):
    """The parameters that a method learns for one network. A new adapter changes no output."""

    @abstractmethod
    def forward(self, network: nn.Module, x: Tensor, alpha: Tensor) -> Tensor:
        """The output of `network` at `alpha`: a tensor with no dimensions, or a (B, 1, H, W) map."""


class Method(Named):
    """The options of a method."""

    @property
    def label(self) -> str:
        """A short name for the method with these options."""
        return self.name

    @property
    @abstractmethod
    def learning_rate(self) -> float:
        """The default for phase 2."""

    def reach(self, base: int, stride: int) -> int:
        """How far an input can affect the output, on a network with this reach and total stride."""
        return base

    @abstractmethod
    def adapter(self, network: nn.Module) -> Adapter: ...


def convolutions(network: nn.Module, least: int = 1) -> dict[str, nn.Conv2d]:
    layers = {name: layer for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)}
    if len(layers) < least:
        raise UserError(f"This method adapts Conv2d layers. It needs {least}, and the network has {len(layers)}.")
    return layers


def fit_map(alpha: Tensor, features: Tensor) -> Tensor:
    """`alpha` at the resolution and in the type of `features`. A number stays a number."""
    for side in range(2, alpha.ndim):
        have, want = alpha.shape[side], features.shape[side]
        if want == 1:
            alpha = alpha.mean(side, keepdim=True)
        elif want != have:
            # Whole strides keep the map aligned with the features when a side is odd.
            positions = torch.arange(want, device=alpha.device)
            sources = positions * round(have / want) if have > want else positions // round(want / have)
            alpha = alpha.index_select(side, sources.clamp(max=have - 1))
    return alpha.to(features.dtype)
