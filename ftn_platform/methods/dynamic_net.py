"""Dynamic-Net's tuning blocks (Shoshan et al. 2019)."""

from torch import Tensor, nn

from ftn_platform.methods.feature_adapter import Branch, FeatureAdapter, chosen_layers, output_channels
from ftn_platform.methods.method import Adapter, Method


class DynamicNet(Method):
    """Adds α times a block of three convolutions to the features at three places."""

    name: str = "dynamic-net"
    layers: tuple[str, ...] | None = None
    """The modules whose outputs are tuned. Built-in networks have three by default."""

    @property
    def learning_rate(self) -> float:
        return 1e-3

    def receptive_radius(self, base: int, stride: int) -> int:
        return base + 3 * stride * len(self.layers or range(3))

    def adapter(self, network: nn.Module) -> Adapter:
        layers = chosen_layers(network, self.layers, "tuning_points")
        return FeatureAdapter(
            network, {name: TuningBlock(output_channels(name, layer)) for name, layer in layers.items()}
        )


class TuningBlock(Branch):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second, last = (nn.Conv2d(channels, channels, 3, padding=1, padding_mode="replicate") for _ in range(3))
        for parameter in last.parameters():
            nn.init.zeros_(parameter)
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)

    def forward(self, output: Tensor) -> Tensor:
        return self.layers(output)
