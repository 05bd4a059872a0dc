"""CFSNet's tuning branch (Wang et al. 2019)."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ftn_platform.methods.feature_adapter import Branch, FeatureAdapter, chosen_layers, output_channels
from ftn_platform.methods.method import Adapter, Method


class CFSNet(Method):
    """Runs a second block beside each of the network's, and mixes the two by α times a learned coefficient."""

    name: str = "cfsnet"
    layers: tuple[str, ...] | None = None
    """The modules that get a parallel block. By default, a built-in network's blocks and upsampling convolutions."""

    @property
    def learning_rate(self) -> float:
        return 1e-3

    def adapter(self, network: nn.Module) -> Adapter:
        blocks = chosen_layers(network, self.layers, "stages")
        return FeatureAdapter(
            network, {name: ParallelBlock(block, output_channels(name, block)) for name, block in blocks.items()}
        )


class ParallelBlock(Branch):
    """A trainable copy of a block. It starts with the block's weights, so an untrained dial changes nothing.

    The published coefficients come from α through linear layers with no bias and no activation, which
    amounts to α times one vector.
    """

    def __init__(self, block: nn.Module, channels: int) -> None:
        super().__init__()
        self.block = copy.deepcopy(block).requires_grad_(True)
        self.coefficient = nn.Parameter(torch.ones(channels, 1, 1))
        self._result: Any = None

    def train(self, mode: bool = True) -> "ParallelBlock":
        """Normalisation statistics stay frozen, as in the base."""
        return super().train(False)

    def register_hooks(self, layer: nn.Module) -> None:
        super().register_hooks(layer)
        layer.register_forward_pre_hook(self._before)

    def _before(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        """Runs the parallel block first, on a copy of the input, because the original may modify it in place."""
        if self.alpha is not None:
            self._result = self.block(inputs[0].clone())

    def forward(self, output: Tensor) -> Tensor:
        result, self._result = self._result, None
        return self.coefficient.to(output.dtype) * (result - output)
