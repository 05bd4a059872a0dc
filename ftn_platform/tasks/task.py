"""The base classes of tasks and their losses."""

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
"""Takes a clean image and its degraded input, and returns a function from an output to the task's own metrics.

Metrics whose names start with an underscore are passed to `Task.score`, but are not reported.
"""


class Criterion(nn.Module):
    """A task's loss. It runs inside the compiled step, where the level is a tensor on the device."""

    learning_rate: float = 0
    """The peak learning rate for the loss's own parameters, such as a discriminator's."""

    def forward(self, output: Tensor, clean: Tensor, level: Tensor) -> dict[str, Tensor]:
        """Named scalars, each a mean over the batch. `loss` is minimised, and all are logged."""
        raise NotImplementedError


class Task(Named):
    """A degradation, a loss and a score, each as a function of the level."""

    schedule: ClassVar[Literal["ends", "path"]] = "path"
    """The default of `adaptation.schedule`."""
    metrics: ClassVar[tuple[str, ...]] = ()
    """The names in `METRICS` that are always measured."""
    headline: ClassVar[str] = "score"
    """The metric that tables show for each level."""
    training_options: ClassVar[tuple[str, ...]] = ()
    """The options that change how a model is trained but not how it is scored."""
    input_follows_level: ClassVar[bool] = True
    """Whether the input depends on the level. If not, only the loss does, and one output is scored at every level."""
    calibrated: ClassVar[bool] = True
    """Whether calibration searches for each level's best α. If not, each level keeps its nominal α."""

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
        """The upscaling factor from the input to the clean image."""
        return 1

    @property
    def border(self) -> int:
        """The pixels along each edge that the catalogue's metrics leave out."""
        return 0

    @property
    def folders(self) -> tuple[Pair, ...]:
        """Each level's folders, for a task that reads its inputs from files. Empty if `degrade` makes them."""
        return ()

    def evaluation_levels(self, count: int) -> list[float]:
        """The levels that calibrate and score a dial: `count` evenly spaced ones, or those that have folders."""
        if len(self.folders) > 1:
            return sorted((pair.level for pair in self.folders), key=self.nominal_alpha)
        return [self.level_at(index / (count - 1)) for index in range(count)]

    def pair_level(self, level: float) -> float:
        """The level of the folders that an input at `level` is made from."""
        return level

    def from_pair(self, clean: Tensor, degraded: Tensor, level: float) -> Tensor:
        """The input at `level`, from a pair of images at `pair_level(level)`."""
        return degraded

    def knows_level(self, file: bytes) -> bool:
        """Whether `estimate_level` is to be trusted over a learned estimator."""
        return type(self).estimate_level is not Task.estimate_level

    def estimate_level(self, picture: Picture, file: bytes) -> float:
        """The level of a degraded `picture`, which was read from `file`."""
        raise UserError(f"The level of an image cannot be estimated for the {self.name} task. Give it as a number.")

    def level_at(self, alpha: float) -> float:
        """The level at `alpha`, by linear interpolation between the two ends."""
        first, second = self.levels
        return round(first + alpha * (second - first), 9)

    def nominal_alpha(self, level: float) -> float:
        """The α of `level` before calibration: the inverse of `level_at`."""
        first, second = self.levels
        return round(abs(level - first) / abs(second - first), 9)

    def enlarging(self, scale: int) -> Self:
        """This task with its `scale` option set, or unchanged if it has no such option."""
        if "scale" not in type(self).model_fields:
            return self
        return validate(type(self), self.model_dump() | {"scale": scale}, "task")

    def prepared(self, traits: Traits) -> Self:
        """Checks this task against a network's traits, and returns it with its file paths resolved."""
        if traits.scale != self.enlargement:
            raise UserError(
                f"The network enlarges ×{traits.scale}, and this {self.name} task needs ×{self.enlargement}. "
                f"Set network.scale={self.enlargement}, or task.scale={traits.scale}, or choose another network."
            )
        return self

    def stored(self, folder: UPath) -> Self:
        """Copies the task's files into `folder`, which workers can read, and returns a task that uses the copies."""
        return self

    def inputs(self) -> dict[str, Any]:
        """The settings that training depends on. They are part of a job's key."""
        return self.model_dump(mode="json")

    def base_inputs(self) -> dict[str, Any]:
        """The settings that training the base depends on."""
        return self.inputs() | {"levels": self.levels[0]}

    def protocol(self) -> dict[str, Any]:
        """The settings that scores depend on."""
        return {name: value for name, value in self.inputs().items() if name not in self.training_options}

    def augment(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        """Varies a batch of training patches before it is degraded."""
        return clean

    @abstractmethod
    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        """A network's input for a batch of `clean` images."""

    @abstractmethod
    def criterion(self, levels: tuple[float, ...]) -> Criterion:
        """The loss for a phase that trains at and between `levels`."""

    def custom_metrics(self, device: torch.device) -> CustomMetrics:
        """Loads the metrics that this task measures in addition to those in `METRICS`."""
        return lambda clean, degraded: lambda output: {}

    @abstractmethod
    def score(self, metrics: Mapping[str, float], level: float) -> float:
        """One number for the mean `metrics` at `level`. Higher is better."""
