"""The base class of tasks that undo a degradation, with a pixel loss and PSNR as the score."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field
from torch import Tensor

from ftn_platform.images import quantise
from ftn_platform.tasks import bicubic
from ftn_platform.tasks.task import Criterion, Task


class PixelLoss(Criterion):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def forward(self, output: Tensor, clean: Tensor, level: Tensor) -> dict[str, Tensor]:
        error = output - clean
        if self.kind == "rmse":
            return {"loss": (error.square().mean(dim=(1, 2, 3)) + 1e-8).sqrt().mean()}
        return {"loss": (error.abs() if self.kind == "l1" else error.square()).mean()}


class Restoration(Task):
    metrics: ClassVar[tuple[str, ...]] = ("psnr", "colour_shift")
    headline: ClassVar[str] = "psnr"
    training_options: ClassVar[tuple[str, ...]] = ("loss",)
    compresses: ClassVar[bool] = False
    """Whether JPEG is part of the degradation. If not, an estimator learns to see past it."""

    loss: Literal["rmse", "l1", "mse"] = "rmse"
    """`rmse` is each patch's root mean squared error. The paper's settings use `l1`."""
    scale: int = Field(1, ge=1, le=16)
    """The upscaling factor, for a network that also upscales. A checkpoint sets it."""

    @property
    def enlargement(self) -> int:
        return self.scale

    @property
    def off_level(self) -> float:
        """The level that means no degradation: 0 if the levels rise from there, else one dial's length before them."""
        first, second = self.levels
        return 0 if 0 <= first < second else 2 * first - second

    @property
    def level_range(self) -> tuple[float, float]:
        """The levels that inputs can be made for, the lightest first. An estimator learns them all."""
        return self.levels

    def nearest_level(self, level: float) -> float:
        """The nearest to `level` that inputs can be made for, or `off_level`."""
        inside = min(max(level, min(self.level_range)), max(self.level_range))
        options = [pair.level for pair in self.folders] if len(self.folders) > 1 else [inside]
        return min(self.off_level, *options, key=lambda option: abs(option - level))

    def inputs(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"scale"} if self.scale == 1 else None)

    def shrunk(self, clean: Tensor) -> Tensor:
        """`clean`, downscaled to the size of the network's input."""
        return clean if self.scale == 1 else quantise(bicubic.downscale(clean, self.scale))

    def criterion(self, levels: tuple[float, ...]) -> Criterion:
        return PixelLoss(self.loss)

    def score(self, metrics: Mapping[str, float], level: float) -> float:
        return metrics["psnr"]


class Noise(Restoration):
    """A task whose level is the strength of a noise."""

    @property
    def off_level(self) -> float:
        return 0

    @property
    def level_range(self) -> tuple[float, float]:
        return 0, 1.5 * max(self.levels)
