"""What every network says about itself."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import nn

from ftn_platform.config import Named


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
    normalises: bool = False
    """Whether it has instance normalisation, whose statistics span the whole image."""
    padding: int = 1
    """It takes only sides that are multiples of this."""
    layout: torch.memory_format = torch.channels_last
    """The fastest memory layout that it works in."""


class Architecture(Named):
    """The options from which a network is built, and rebuilt when a model is loaded."""

    learning_rate: ClassVar[float] = 1e-3
    """The default for phase 1."""

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @abstractmethod
    def build(self) -> "Network": ...


class Network(nn.Module):
    """A network that a saved model can rebuild."""

    stages: list[str]
    """The modules that CFSNet runs a twin beside."""
    tuning_points: list[str]
    """The three modules whose outputs Dynamic-Net tunes."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
