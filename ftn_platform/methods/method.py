"""The base classes of methods and their adapters."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Self

import torch
from torch import Tensor, nn
from upath import UPath

from ftn_platform.config import Named
from ftn_platform.errors import UserError, unknown


@dataclass(frozen=True)
class GradientFlow:
    """Which of an adapter's layers got a gradient in one backward pass."""

    without_gradient: list[str] = field(default_factory=list)
    """The names of the layers that got none."""
    blocked: list[str] = field(default_factory=list)
    """Those among them whose weights the network overwrote, or used while detached."""
    failure: str = ""


class Adapter(nn.Module, ABC):
    """The parameters that a method learns for one network. A new adapter changes no output."""

    layers: list[str]
    """The names of the modules that it adapts."""

    @abstractmethod
    def gradient_flow(self, network: nn.Module, x: Tensor) -> GradientFlow: ...

    @abstractmethod
    def forward(self, network: nn.Module, x: Tensor, alpha: Tensor) -> Tensor:
        """The output of `network` at `alpha`: a tensor with no dimensions, or a (B, 1, H, W) map."""


class Method(Named):
    """The options of a method."""

    layers: tuple[str, ...] | None = None
    """Patterns such as `body.*` for the modules to adapt, including their submodules. By default, all of them."""

    @property
    def label(self) -> str:
        """A short name for the method with these options."""
        return self.name

    @property
    @abstractmethod
    def learning_rate(self) -> float:
        """The default of `adaptation.learning_rate`."""

    def chosen(self, network: nn.Module, kinds: tuple[type[nn.Module], ...], least: int = 1) -> dict[str, nn.Module]:
        """The modules of these `kinds` that `layers` allows."""
        roots = matching(network, self.layers).values() if self.layers else [network]
        allowed = {module for root in roots for module in root.modules()}
        found = {
            name: layer for name, layer in network.named_modules() if layer in allowed and isinstance(layer, kinds)
        }
        if len(found) < least:
            raise UserError(f"{self.name} needs {least} layer(s) of a kind that it can adapt, and has {len(found)}.")
        return found

    def receptive_radius(self, base: int, stride: int) -> int:
        """The dial's receptive-field radius in pixels, given the base network's radius and total stride."""
        return base

    @abstractmethod
    def adapter(self, network: nn.Module) -> Adapter: ...

    def initialise(self, adapter: Adapter, network: nn.Module) -> None:
        """Gives a new dial's adapter the weights in the method's files, which a saved model then no longer needs."""

    def stored(self, folder: UPath) -> Self:
        """Copies the method's files into `folder`, which workers can read, and returns options that use the copies."""
        return self

    def inputs(self) -> dict[str, Any]:
        """The settings that training depends on. They are part of a job's key."""
        return self.model_dump(mode="json", exclude_none=True)


def matching(network: nn.Module, patterns: Sequence[str]) -> dict[str, nn.Module]:
    """The modules whose names match, in the order of the patterns. Each pattern must match some."""
    modules = dict(network.named_modules())
    found: dict[str, nn.Module] = {}
    for pattern in patterns:
        if not (names := [name for name in modules if fnmatchcase(name, pattern)]):
            raise unknown("layer", pattern, filter(None, modules))
        found |= {name: modules[name] for name in names}
    return found


def resize_map(alpha: Tensor, features: Tensor) -> Tensor:
    """Resizes an α-map to the resolution and dtype of `features`. A scalar α is only cast."""
    if alpha.ndim and features.shape[2:] == (1, 1):
        alpha = alpha.mean((2, 3), keepdim=True)  # One call, so that tiling sees it as global pooling.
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
