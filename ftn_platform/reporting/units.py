"""The names and units under which scores and metrics are shown."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ftn_platform.tasks import TASKS, Task
from ftn_platform.tasks.blend import Blend


class Quantity(NamedTuple):
    name: str
    unit: str = ""
    meaning: str = ""

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def amount(self, value: float) -> str:
        return f"{value:.2f} {self.unit}".strip()


_METRICS = {
    "psnr": Quantity("PSNR", "dB", "the output's PSNR against the original, in dB"),
    "psnr_y": Quantity("PSNR on Y", "dB"),
    "rmse": Quantity("RMSE on Y", "0-255"),
    "ssim": Quantity("SSIM"),
    "ssim_y": Quantity("SSIM on Y"),
    "colour_shift": Quantity("colour shift", "0-255"),
    "lpips": Quantity("LPIPS"),
    "niqe": Quantity("NIQE"),
    "pi": Quantity("PI"),
}
_BLEND = Quantity(
    "loss reduction",
    "%",
    "the percentage by which the output's loss is below that of the input, enlarged bicubically if need be",
)


def quantity(metric: str, result: Mapping[str, Any]) -> Quantity:
    """What `metric` measures in `result`. The `score` depends on the task."""
    if metric != "score":
        return _METRICS.get(metric, Quantity(metric.replace("_", " ")))
    validation = result["validation"]
    if all(row["score"] == row.get("psnr") for row in validation["levels"]):
        return _METRICS["psnr"]
    if issubclass(TASKS.entries.get(validation["protocol"]["task"]["name"], Task), Blend):
        return _BLEND
    return Quantity("score", meaning="what the task defines")
