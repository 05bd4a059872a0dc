"""What every task provides."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import field_validator
from torch import Tensor, nn
from upath import UPath

from ftn_platform.config import Named, Pair, validate
from ftn_platform.errors import UserError
from ftn_platform.images import Picture
from ftn_platform.networks import Traits

CustomMetrics = Callable[[Tensor, Tensor], Callable[[Tensor], dict[str, float]]]
"""Takes a clean image and the input made from it, and then gives a task's own figures for any output.

Figures whose names start with an underscore serve the score and are not reported.
"""


class Criterion(nn.Module):
    """A task's loss. It runs inside the compiled step, where the level is a tensor on the device."""

    learning_rate: float = 0
    """The peak rate for parameters of its own, such as a discriminator's."""

    def forward(self, output: Tensor, clean: Tensor, level: Tensor) -> dict[str, Tensor]:
        """Named scalars, each a mean over the batch. `loss` is minimised, and all are logged."""
        raise NotImplementedError


class Task(Named):
    """A degradation, a loss and a score, each as a function of the level."""

    schedule: ClassVar[Literal["ends", "path"]] = "path"
    """The default for phase 2."""
    metrics: ClassVar[tuple[str, ...]] = ()
    """Those of the catalogue that are always measured."""
    headline: ClassVar[str] = "score"
    """The figure that tables show for each level."""
    training_options: ClassVar[tuple[str, ...]] = ()
    """The options that change how a model is trained but not how it is scored."""
    input_follows_level: ClassVar[bool] = True
    """If not, the level changes only the loss, and one output serves every level."""
    calibrated: ClassVar[bool] = True
    """If not, each level keeps the α that is meant for it."""

    levels: tuple[float, float]
    """The level at α = 0 and the level at α = 1."""

    @field_validator("levels")
    @classmethod
    def _ends_differ(cls, levels: tuple[float, float]) -> tuple[float, float]:
        if levels[0] == levels[1]:
            raise ValueError("a dial needs two different levels, as in [20,80].")
        return levels

    @property
    def enlargement(self) -> int:
        """Clean pixels per input pixel, along a side."""
        return 1

    @property
    def border(self) -> int:
        """The pixels along each edge that the catalogue's metrics leave out."""
        return 0

    @property
    def folders(self) -> tuple[Pair, ...]:
        """For a task whose inputs are files, where those of each level are. Otherwise `degrade` makes them."""
        return ()

    def evaluation_levels(self, count: int) -> list[float]:
        """The levels that calibrate and score a dial: `count` evenly spaced ones, if the task has any level."""
        if self.folders:
            return sorted((pair.level for pair in self.folders), key=self.nominal_alpha)
        return [self.level_at(index / (count - 1)) for index in range(count)]

    def estimate_level(self, picture: Picture, file: bytes) -> float:
        """The level of a degraded `picture`, which was read from `file`."""
        raise UserError(f"The level of an image cannot be estimated for the {self.name} task. Give it as a number.")

    def level_at(self, alpha: float) -> float:
        """The level that `alpha` is meant for."""
        first, second = self.levels
        return round(first + alpha * (second - first), 9)

    def nominal_alpha(self, level: float) -> float:
        """The α that is meant for `level`."""
        first, second = self.levels
        return round(abs(level - first) / abs(second - first), 9)

    def enlarging(self, scale: int) -> Self:
        """This task for a network of that `scale`, as far as it has the option."""
        if "scale" not in type(self).model_fields:
            return self
        return validate(type(self), self.model_dump() | {"scale": scale}, "task")

    def prepared(self, traits: Traits) -> Self:
        """This task, checked against a network and with the files it needs found."""
        if traits.scale != self.enlargement:
            raise UserError(
                f"The network enlarges ×{traits.scale}, and this {self.name} task needs ×{self.enlargement}. "
                f"Set network.scale={self.enlargement}, or task.scale={traits.scale}, or choose another network."
            )
        return self

    def stored(self, folder: UPath) -> Self:
        """This task with any files that it needs copied below `folder`, where workers find them unedited."""
        return self

    def inputs(self) -> dict[str, Any]:
        """All about this task that training depends on."""
        return self.model_dump(mode="json")

    def base_inputs(self) -> dict[str, Any]:
        """All about this task that phase 1 depends on."""
        return self.inputs() | {"levels": self.levels[0]}

    def protocol(self) -> dict[str, Any]:
        """All about this task that its scores depend on."""
        return {name: value for name, value in self.inputs().items() if name not in self.training_options}

    @abstractmethod
    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        """A network's input for a batch of `clean` images."""

    @abstractmethod
    def criterion(self, levels: tuple[float, ...]) -> Criterion:
        """The loss for a phase that trains at and between `levels`."""

    def custom_metrics(self, device: torch.device) -> CustomMetrics:
        return lambda clean, degraded: lambda output: {}

    @abstractmethod
    def score(self, metrics: Mapping[str, float], level: float) -> float:
        """One number for the mean `metrics` at `level`. Higher is better."""
