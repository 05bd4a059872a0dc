"""ESRGAN's generator (Wang et al. 2018), from spandrel."""

from typing import Literal

from pydantic import Field
from torch import Tensor

from ftn_platform.networks.layers import init_near_identity
from ftn_platform.networks.network import MAX_RECEPTIVE_RADIUS, Architecture, Network, Traits


class ESRGAN(Architecture):
    name: str = "esrgan"
    channels: int = Field(64, ge=1, le=1024)
    """Width between the dense blocks."""
    blocks: int = Field(23, ge=1, le=64)
    """Residual-in-residual dense blocks."""
    scale: Literal[1, 2, 4] = 4
    """The upscaling factor."""
    colours: Literal[1, 3] = 3
    """Image channels: 1 for grey, 3 for RGB."""

    @property
    def traits(self) -> Traits:
        # The theoretical radius of 23 blocks is 350 pixels, but residual scaling (0.2, twice) makes most of it faint.
        return Traits(colours=self.colours, scale=self.scale, reach=min(15 * self.blocks + 4, MAX_RECEPTIVE_RADIUS))

    @property
    def learning_rate(self) -> float:
        return 2e-4

    def build(self) -> Network:
        return ESRGANetwork(self)


class ESRGANetwork(Network):
    """spandrel's RRDBNet, with the state-dict keys of the published checkpoints."""

    def __init__(self, options: ESRGAN) -> None:
        from spandrel.architectures.ESRGAN import ESRGAN as RRDBNet  # Imports every architecture it has.

        super().__init__(options)
        self.model = RRDBNet(
            in_nc=options.colours,
            out_nc=options.colours,
            num_filters=options.channels,
            num_blocks=options.blocks,
            scale=options.scale,
        ).model
        self.stages = [f"model.1.sub.{index}" for index in range(options.blocks)]
        self.tuning_points = ["model.0", self.stages[(options.blocks - 1) // 2], "model.1"]
        for stage in self.stages:
            init_near_identity(self.get_submodule(stage))

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)
