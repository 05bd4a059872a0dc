"""What every task provides."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import torch
from pydantic import field_validator
from torch import Tensor, nn

from ftn_platform.config import Named

Measure = Callable[[Tensor, Tensor], dict[str, float]]
"""Gives the metrics of one output against its clean image."""


class Task(Named):
    """A degradation, a loss and a score, each as a function of the level."""

    schedule: ClassVar[Literal["ends", "path"]] = "path"
    """The default for phase 2."""
    headline: ClassVar[str]
    """The metric that tables show."""
    training_options: ClassVar[tuple[str, ...]] = ()
    """The options that change how a model is trained but not how it is scored."""

    levels: tuple[float, float]
    """The level at α = 0 and the level at α = 1."""

    @field_validator("levels")
    @classmethod
    def _ends_differ(cls, levels: tuple[float, float]) -> tuple[float, float]:
        if levels[0] == levels[1]:
            raise ValueError("a dial needs two different levels, as in [20,80].")
        return levels

    def level_at(self, alpha: float) -> float:
        """The level that `alpha` is meant for."""
        first, second = self.levels
        return round(first + alpha * (second - first), 9)

    def nominal_alpha(self, level: float) -> float:
        """The α that is meant for `level`."""
        first, second = self.levels
        return round(abs(level - first) / abs(second - first), 9)

    def base_inputs(self) -> dict[str, Any]:
        """All about this task that phase 1 depends on."""
        return self.model_dump(mode="json") | {"levels": self.levels[0]}

    def protocol(self) -> dict[str, Any]:
        """All about this task that its scores depend on."""
        return self.model_dump(mode="json", exclude=set(self.training_options))

    @abstractmethod
    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        """A network's input for a batch of `clean` images."""

    @abstractmethod
    def criterion(self) -> nn.Module:
        """A module from (output, clean, level) to named scalars, of which `loss` is minimised.

        It runs inside the compiled step, where the level is a tensor on the device.
        """

    @abstractmethod
    def measure(self, device: torch.device) -> Measure:
        """Gives the metrics that `score` needs."""

    @abstractmethod
    def score(self, metrics: Mapping[str, float], level: float) -> float:
        """One number for mean `metrics` at `level`. Higher is better."""
