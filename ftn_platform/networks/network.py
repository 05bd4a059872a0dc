"""The base classes of networks and their options."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ftn_platform.config import Named

MAX_RECEPTIVE_RADIUS = 80
"""The cap on the overlap of tiles, in pixels. Deep networks' effective receptive fields are about this small."""


@dataclass(frozen=True)
class Traits:
    """What padding, tiling and data loading must know about a network."""

    colours: int = 3
    """Image channels: 1 for grey, 3 for RGB."""
    scale: int = 1
    """The upscaling factor."""
    multiple: int = 1
    """The network's total stride: shifting the input by this much shifts the output."""
    reach: int | None = None
    """The radius of the receptive field, in input pixels. None if unknown, and then images are not tiled."""
    pools: bool = False
    """Whether it takes statistics of the whole image, by average pooling or instance or group normalisation."""
    local: bool = True
    """Whether tiles that overlap by `reach`, and share those statistics, reproduce the whole image's output."""
    activations: int = 64
    """Values per input pixel in its largest tensor. Only used if it pools or is not local."""
    padding: int = 1
    """The input's width and height must be multiples of this."""
    layout: torch.memory_format = torch.channels_last
    """The fastest memory layout that it works in."""


class Architecture(Named):
    """The options from which a network is built, and rebuilt when a model is loaded."""

    @property
    def learning_rate(self) -> float:
        """The default of `base.learning_rate`."""
        return 1e-3

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @abstractmethod
    def build(self) -> "Network": ...

    def build_for(self, state: Mapping[str, Tensor]) -> "Network":
        """A network that `state` can be loaded into. It leaves the random generator as it was."""
        with torch.random.fork_rng([]):
            return self.build()

    def inputs(self) -> dict[str, Any]:
        """The settings that training depends on. They are part of a job's key."""
        return self.model_dump(mode="json")


class Network(nn.Module):
    """A network that a saved model can rebuild."""

    stages: list[str]
    """The modules that get a parallel block under CFSNet."""
    tuning_points: list[str]
    """The three modules whose outputs Dynamic-Net tunes."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture

    @cached_property
    def traits(self) -> Traits:
        return self.architecture.traits
