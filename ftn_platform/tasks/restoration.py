"""What the tasks that undo a degradation share: a pixel loss, and PSNR as the score."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from ftn_platform.metrics import psnr
from ftn_platform.tasks.task import Measure, Task


class PixelLoss(nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def forward(self, output: Tensor, clean: Tensor, level: Tensor) -> dict[str, Tensor]:
        error = output - clean
        if self.kind == "rmse":
            return {"loss": (error.square().mean(dim=(1, 2, 3)) + 1e-8).sqrt().mean()}
        return {"loss": (error.abs() if self.kind == "l1" else error.square()).mean()}


class Restoration(Task):
    headline: ClassVar[str] = "psnr"
    training_options: ClassVar[tuple[str, ...]] = ("loss",)

    loss: Literal["rmse", "l1", "mse"] = "rmse"
    """`rmse` is each patch's root mean squared error. The paper uses `l1`."""

    def criterion(self) -> nn.Module:
        return PixelLoss(self.loss)

    def measure(self, device: torch.device) -> Measure:
        return lambda output, clean: {"psnr": psnr(output, clean).item()}

    def score(self, metrics: Mapping[str, float], level: float) -> float:
        return metrics["psnr"]
