"""What every method provides."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from ftn_platform.config import Named


class Adapter(nn.Module, ABC):
    """The parameters that a method learns for one network. A new adapter changes no output."""

    @abstractmethod
    def forward(self, network: nn.Module, x: Tensor, alpha: Tensor) -> Tensor:
        """The output of `network` at `alpha`: a tensor with no dimensions, or a (B, 1, H, W) map."""

    @abstractmethod
    def fold(self, network: nn.Module, alpha: float) -> nn.Module:
        """A copy of `network` that computes what `forward` does at `alpha`."""


class Method(Named):
    """The options of a method."""

    @property
    @abstractmethod
    def label(self) -> str:
        """A short name for the method with these options."""

    @property
    @abstractmethod
    def learning_rate(self) -> float:
        """The default for phase 2."""

    @abstractmethod
    def adapter(self, network: nn.Module) -> Adapter: ...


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
