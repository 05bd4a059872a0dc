"""Adaptive feature modification (He et al. 2019)."""

import itertools
from typing import Literal

import torch
from torch import Tensor, nn

from ftn_platform.methods.feature_adapter import CONVOLUTIONS, Branch, FeatureAdapter, output_channels
from ftn_platform.methods.filters import filter_transitions
from ftn_platform.methods.method import Adapter, Method
from ftn_platform.methods.weight_adapter import Offset, WeightAdapter


class AdaFM(Method):
    """Adds a depth-wise convolution after every convolution except the last."""

    name: str = "adafm"
    kernel: Literal[1, 3, 5, 7] = 5
    """Side of the depth-wise kernels. With 1 they only scale the filters, so the dial folds."""

    @property
    def label(self) -> str:
        return "adafm" if self.kernel == 5 else f"adafm-k{self.kernel}"

    @property
    def learning_rate(self) -> float:
        return 2e-2 / self.kernel

    def receptive_radius(self, base: int, stride: int) -> int:
        return base * (1 + self.kernel // 2)

    def adapter(self, network: nn.Module) -> Adapter:
        layers = self.chosen(network, CONVOLUTIONS, least=2)
        layers.popitem()  # A filter after the last layer would cause artefacts along the image's border.
        # Instance normalisation would undo a change of scale, so where one follows, AdaFM comes after that.
        norms = {
            name: (after, norm)
            for (name, _), (after, norm) in itertools.pairwise(network.named_modules())
            if name in layers and isinstance(norm, nn.InstanceNorm2d) and norm.affine
        }
        if self.kernel == 1:
            gains = filter_transitions({name: layer for name, layer in layers.items() if name not in norms}, Gain)
            offsets = {parameter: Offset for _, norm in norms.values() for parameter in norm.parameters()}
            return WeightAdapter(network, gains | offsets)
        widths = {
            norms[name][0] if name in norms else name: output_channels(name, layer) for name, layer in layers.items()
        }
        return FeatureAdapter(network, {name: DepthWise(width, self.kernel) for name, width in widths.items()})


class Gain(nn.Module):
    def __init__(self, shape: torch.Size) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(shape[:2]))

    def forward(self, filters: Tensor) -> Tensor:
        return filters + filters * self.gain[..., None, None, None]


class DepthWise(Branch):
    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        self.filter = nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels)
        for parameter in self.filter.parameters():
            nn.init.zeros_(parameter)

    def forward(self, output: Tensor) -> Tensor:
        return self.filter(output)
