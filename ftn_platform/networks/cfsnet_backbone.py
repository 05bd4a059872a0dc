"""CFSNet's main branch (Wang et al. 2019): residual blocks at the input's resolution."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from ftn_platform.networks.layers import ResidualBlock, add_input, convolution, init_near_identity
from ftn_platform.networks.network import Architecture, Network, Traits


class CFSNet10(Architecture):
    name: str = "cfsnet-10"
    channels: int = Field(64, ge=1, le=1024)
    """Width of every hidden layer."""
    blocks: int = Field(10, ge=1, le=256)
    """Residual blocks."""
    scale: Literal[1, 2, 4] = 1
    """The upscaling factor."""
    colours: Literal[1, 3] = 3
    """Image channels: 1 for grey, 3 for RGB."""
    skip: bool = False
    """Add the input, enlarged if need be, to the output. The published network has no skip."""

    @property
    def traits(self) -> Traits:
        return Traits(colours=self.colours, scale=self.scale, reach=2 * self.blocks + 3)

    def build(self) -> Network:
        return CFSNetwork(self)


class CFSNet30(CFSNet10):
    name: str = "cfsnet-30"
    blocks: int = Field(30, ge=1, le=256)
    """Residual blocks."""
    scale: Literal[1, 2, 4] = 4
    """The upscaling factor."""


class CFSNetwork(Network):
    def __init__(self, options: CFSNet10) -> None:
        super().__init__(options)
        width, doublings = options.channels, options.scale.bit_length() - 1
        self.skip = options.skip
        self.head = convolution(options.colours, width)
        self.blocks = init_near_identity(nn.Sequential(*(ResidualBlock(width) for _ in range(options.blocks))))
        self.enlarge = nn.Sequential(
            *(layer for _ in range(doublings) for layer in (convolution(width, 4 * width), nn.PixelShuffle(2)))
        )
        self.tail = convolution(width, options.colours)
        self.stages = [f"blocks.{index}" for index in range(options.blocks)]
        self.stages += [f"enlarge.{2 * index}" for index in range(doublings)]
        self.tuning_points = ["head", f"blocks.{(options.blocks - 1) // 2}", "blocks"]

    def forward(self, x: Tensor) -> Tensor:
        features = self.head(x)
        y = self.tail(self.enlarge(features + self.blocks(features)))
        return add_input(y, x) if self.skip else y
