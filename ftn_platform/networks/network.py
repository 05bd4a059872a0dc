"""What every network says about itself."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ftn_platform.config import Named

MAX_RECEPTIVE_RADIUS = 80
"""The most that tiles overlap. Deep convolutional networks reach further in theory, but too faintly to show."""


@dataclass(frozen=True)
class Traits:
    """What padding, tiling and data loading must know about a network."""

    colours: int = 3
    """Channels in and out."""
    scale: int = 1
    """Output pixels per input pixel, along a side."""
    multiple: int = 1
    """The network's total stride: shifting the input by this much shifts the output."""
    reach: int | None = None
    """How far, in input pixels, an input affects the output. None if unknown."""
    pools: bool = False
    """Whether it takes statistics of the whole image, by average pooling or instance or group normalisation."""
    local: bool = True
    """Whether, those statistics aside, tiles that overlap by `reach` give the whole image's output."""
    activations: int = 64
    """Values per input pixel in its largest tensor. Only used if it pools or is not local."""
    padding: int = 1
    """It takes only sides that are multiples of this."""
    layout: torch.memory_format = torch.channels_last
    """The fastest memory layout that it works in."""


class Architecture(Named):
    """The options from which a network is built, and rebuilt when a model is loaded."""

    @property
    def learning_rate(self) -> float:
        """The default for phase 1."""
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
        """All about this network that training depends on."""
        return self.model_dump(mode="json")


class Network(nn.Module):
    """A network that a saved model can rebuild."""

    stages: list[str]
    """The modules that CFSNet runs a twin beside."""
    tuning_points: list[str]
    """The three modules whose outputs Dynamic-Net tunes."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture

    @cached_property
    def traits(self) -> Traits:
        return self.architecture.traits
