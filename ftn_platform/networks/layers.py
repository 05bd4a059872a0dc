"""Layers that several networks share."""

import torch
from torch import Tensor, nn


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


class ResidualBlock(nn.Module):
    """EDSR's block: two convolutions with a ReLU between them, added to the input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = convolution(channels, channels)
        self.second = convolution(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(torch.relu_(self.first(x)))


@torch.no_grad()
def init_near_identity(module: nn.Module) -> nn.Module:
    """Shrinks the initial weights of residual blocks, so that a deep stack of them starts near the identity."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight).mul_(0.1)
            if layer.bias is not None:
                layer.bias.zero_()
    return module


def add_input(output: Tensor, x: Tensor) -> Tensor:
    if output.shape != x.shape:
        x = nn.functional.interpolate(x, output.shape[-2:], mode="bicubic")
    return x + output
