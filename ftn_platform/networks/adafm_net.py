"""AdaFM-Net (He et al. 2019): residual blocks at half resolution."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from ftn_platform.networks.layers import ResidualBlock, convolution
from ftn_platform.networks.network import Architecture, Network, Traits


class AdaFMNet(Architecture):
    name: str = "adafm-net"
    channels: int = Field(64, ge=1, le=1024)
    """Width of every hidden layer."""
    blocks: int = Field(16, ge=1, le=256)
    """Residual blocks."""
    colours: Literal[1, 3] = 3
    """Image channels: 1 for grey, 3 for RGB."""
    skip: bool = False
    """Add the input to the output. It converges much faster; the published network has no skip."""

    @property
    def traits(self) -> Traits:
        return Traits(colours=self.colours, multiple=2, reach=4 * self.blocks + 8)

    @property
    def learning_rate(self) -> float:
        # An Adam step moves the output by about the width times the square root of the depth.
        return min(1e-3 * 64 / self.channels * (16 / self.blocks) ** 0.5, 4e-3)

    def build(self) -> Network:
        return AdaFMNetwork(self)


class AdaFMNetwork(Network):
    def __init__(self, options: AdaFMNet) -> None:
        super().__init__(options)
        width = options.channels
        self.skip = options.skip
        self.head = convolution(options.colours, width, stride=2)
        self.blocks = nn.Sequential(*(ResidualBlock(width) for _ in range(options.blocks)))
        self.merge = convolution(width, width)
        self.tail = nn.Sequential(
            convolution(width, 4 * width),
            nn.PixelShuffle(2),
            nn.ReLU(inplace=True),
            convolution(width, width),
            nn.ReLU(inplace=True),
            convolution(width, options.colours),
        )
        self.stages = [*(f"blocks.{index}" for index in range(options.blocks)), "tail.0"]
        self.tuning_points = ["head", f"blocks.{(options.blocks - 1) // 2}", "merge"]

    def forward(self, x: Tensor) -> Tensor:
        features = self.head(x)
        features = features + self.merge(self.blocks(features))
        # An odd side comes back one pixel longer.
        y = self.tail(features)[..., : x.shape[-2], : x.shape[-1]]
        return x + y if self.skip else y
