"""A network, a task and a method for ftn-platform."""

import torch
from torch import Tensor, nn

from ftn_platform.plugins import Adapter, Architecture, Method, Network, Offset, Restoration, Traits, WeightAdapter


class Plain(Architecture):
    """Each field is a key, such as network.width, and is saved with the model."""

    name: str = "plain"
    width: int = 16

    @property
    def traits(self) -> Traits:
        return Traits(reach=3)

    def build(self) -> Network:
        return PlainNetwork(self)


class PlainNetwork(Network):
    def __init__(self, options: Plain) -> None:
        super().__init__(options)
        first, second, last = (
            nn.Conv2d(inputs, outputs, 3, padding=1)
            for inputs, outputs in ((3, options.width), (options.width, options.width), (options.width, 3))
        )
        self.layers = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), last)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class Impulse(Restoration):
    """Salt and pepper. A level is the percentage of values that are hit."""

    name: str = "impulse"
    levels: tuple[float, float] = (2, 20)

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        clean = self.shrunk(clean)
        draws = torch.rand(clean.shape, generator=generator, device=generator.device).to(clean.device)
        return clean.masked_fill(draws < level / 200, 0).masked_fill(draws > 1 - level / 200, 1)


class Biases(Method):
    """Moves only the biases."""

    name: str = "biases"

    @property
    def learning_rate(self) -> float:
        return 1e-2

    def adapter(self, network: nn.Module) -> Adapter:
        return WeightAdapter(network, {layer.bias: Offset for layer in self.chosen(network, (nn.Conv2d,)).values()})
