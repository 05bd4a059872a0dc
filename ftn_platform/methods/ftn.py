"""Filter Transition Networks (Lee et al. 2020)."""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from ftn_platform.methods.filters import FILTER_LAYERS, filter_transitions
from ftn_platform.methods.method import Adapter, Method
from ftn_platform.methods.weight_adapter import Offset, Transition, WeightAdapter


class FTN(Method):
    """Passes the filters of convolutions and linear layers through a small network, and gives each bias an offset."""

    name: str = "ftn"
    groups: PositiveInt = 1
    """Output channels mix only within a group. A layer uses the greatest common divisor with its width."""
    depth: int = Field(2, ge=1, le=16)
    """Layers in each transition network; 3 is the paper's FTN-deeper."""
    spatial: bool = False
    """Use depth-wise 3×3 convolutions, which mix a filter's taps and no channels. `groups` is then ignored."""

    @model_validator(mode="before")
    @classmethod
    def _spatial_has_no_groups(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {**values, "groups": 1} if values.get("spatial") is True else values

    @property
    def label(self) -> str:
        groups = f"-g{self.groups}" if self.groups > 1 else ""
        depth = f"-d{self.depth}" if self.depth != 2 else ""
        return f"{self.name}{'-spatial' if self.spatial else ''}{groups}{depth}"

    @property
    def learning_rate(self) -> float:
        # An Adam step moves a filter by about the square root of the number of values that mix into it.
        return 3e-3 if self.spatial else 1e-3 * min(math.sqrt(self.groups), 4)

    def adapter(self, network: nn.Module) -> Adapter:
        return WeightAdapter(network, filter_transitions(self.chosen(network, FILTER_LAYERS), self.transition()))

    def transition(self) -> Transition:
        if self.spatial:
            return partial(TapMixing, depth=self.depth)
        return partial(ChannelMixing, depth=self.depth, groups=self.groups)


class FullFTN(FTN):
    """FTN plus a learned offset for each weight, so it is not limited to mixtures of the base's filters."""

    name: str = "ftn-full"

    @property
    def learning_rate(self) -> float:
        return 1e-3

    def transition(self) -> Transition:
        mixing = super().transition()
        return lambda shape: nn.Sequential(mixing(shape), Offset(shape))


class FilterNetwork(nn.Module, ABC):
    """Linear layers with PReLUs between them, over a stack of filters of shape (L, C_out, C_in, k, k).

    Each layer is residual. The residuals start at zero and the slopes at one, so an untrained network
    returns its input exactly, and half precision rounds only the residual.
    """

    def __init__(self, shape: torch.Size, depth: int, layer: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.ParameterList(torch.zeros(layer) for _ in range(depth))
        self.slopes = nn.ParameterList(torch.ones(shape[:2]) for _ in range(depth - 1))

    @abstractmethod
    def change(self, filters: Tensor, layer: Tensor) -> Tensor: ...

    def forward(self, filters: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            if index:
                # PReLU. `torch.where` is several times slower on a CPU.
                filters = torch.lerp(filters.relu(), filters, self.slopes[index - 1][..., None, None, None])
            filters = filters + self.change(filters, layer)
        return filters


class ChannelMixing(FilterNetwork):
    """Grouped 1×1 convolutions along the output channels, as one batched product for the whole stack."""

    def __init__(self, shape: torch.Size, depth: int, groups: int) -> None:
        count, channels = shape[:2]
        groups = math.gcd(groups, channels)
        super().__init__(shape, depth, (count * groups, channels // groups, channels // groups))

    def forward(self, filters: Tensor) -> Tensor:
        if filters.is_contiguous():
            return super().forward(filters)
        # The order of values within a filter does not matter here, and this order avoids copying channels-last weights.
        return super().forward(filters.movedim(2, -1)).movedim(-1, 2)

    def change(self, filters: Tensor, layer: Tensor) -> Tensor:
        return torch.bmm(layer, filters.reshape(*layer.shape[:2], -1)).view(filters.shape)


class TapMixing(FilterNetwork):
    """A zero-padded 3×3 convolution over each filter's taps, with a kernel for each output channel."""

    def __init__(self, shape: torch.Size, depth: int) -> None:
        super().__init__(shape, depth, (shape[0] * shape[1], 3, 3))

    def change(self, filters: Tensor, layer: Tensor) -> Tensor:
        planes = filters.flatten(0, 1).transpose(0, 1)
        return (
            functional.conv2d(planes, layer[:, None], padding=1, groups=len(layer))
            .transpose(0, 1)
            .reshape(filters.shape)
        )
