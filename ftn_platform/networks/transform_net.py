"""Transform-Net (Johnson et al. 2016) with instance normalisation (Ulyanov et al. 2016)."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ftn_platform.networks.network import Architecture, Network, Traits

_STRIDE = 4


class TransformNet(Architecture):
    name: str = "transform-net"
    channels: int = Field(32, ge=1, le=256)
    """Width at full resolution. It doubles at each of the two halvings."""
    blocks: int = Field(5, ge=1, le=64)
    """Residual blocks."""
    skip: bool = False
    """Add the normalised, recoloured input to the output. It converges much faster; the original has none."""

    @property
    def traits(self) -> Traits:
        return Traits(multiple=_STRIDE, reach=8 * self.blocks + 20, pools=True)

    def build(self) -> Network:
        return TransformNetwork(self)


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, padding_mode="reflect")


def _normalised(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [_convolution(inputs, outputs, size, stride), nn.InstanceNorm2d(outputs, affine=True)]


def _recoloured() -> nn.Module:
    mix = nn.Conv2d(3, 3, 1, bias=False)
    mix.weight.data = 0.2 * torch.eye(3)[..., None, None]
    return nn.Sequential(nn.InstanceNorm2d(3, eps=1e-3, affine=True), mix)


class NormalisedBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*_normalised(channels, channels), nn.ReLU(), *_normalised(channels, channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class TransformNetwork(Network):
    def __init__(self, options: TransformNet) -> None:
        super().__init__(options)
        self.skip = _recoloured() if options.skip else None
        full, half, quarter = (factor * options.channels for factor in (1, 2, 4))
        self.shrink = nn.Sequential(
            nn.Sequential(*_normalised(3, full, size=9), nn.ReLU()),
            nn.Sequential(*_normalised(full, half, stride=2), nn.ReLU()),
            nn.Sequential(*_normalised(half, quarter, stride=2), nn.ReLU()),
        )
        self.blocks = nn.Sequential(*(NormalisedBlock(quarter) for _ in range(options.blocks)))
        self.enlarge = nn.Sequential(
            nn.Sequential(nn.Upsample(scale_factor=2), *_normalised(quarter, half), nn.ReLU()),
            nn.Sequential(nn.Upsample(scale_factor=2), *_normalised(half, full), nn.ReLU()),
        )
        self.tail = _convolution(full, 3, size=9)
        self.stages = [f"blocks.{index}" for index in range(options.blocks)]
        self.tuning_points = [self.stages[min(1, options.blocks - 1)], "blocks", "enlarge"]

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        # Reflection needs two pixels at the smallest resolution.
        rows, columns = (torch.sym_max((side + _STRIDE - 1) // _STRIDE, 2) * _STRIDE for side in (height, width))
        x = functional.pad(x, (0, columns - width, 0, rows - height), mode="replicate")  # type: ignore[arg-type]
        y = self.tail(self.enlarge(self.blocks(self.shrink(x))))
        return (0.5 + (y + self.skip(x) if self.skip else y))[..., :height, :width]
