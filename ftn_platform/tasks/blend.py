"""The base class of tasks that blend two objectives. A level is the weight of the second."""

from collections.abc import Callable, Mapping
from typing import Annotated, ClassVar

from pydantic import Field
from torch import Tensor

from ftn_platform.tasks.task import Task

Weight = Annotated[float, Field(ge=0, le=1)]


class Blend(Task):
    input_follows_level: ClassVar[bool] = False

    levels: tuple[Weight, Weight] = (0, 1)
    """The weight of the second objective at α = 0 and at α = 1."""

    def score(self, metrics: Mapping[str, float], level: float) -> float:
        """The percentage by which the output lowers the blended loss. Each objective is relative to the reference's."""
        first, second = (metrics[f"_{end}"] / max(metrics[f"_{end}_reference"], 1e-12) for end in ("first", "second"))
        return 100 * (1 - (1 - level) * first - level * second)


def with_reference(
    reference: Tensor, metrics: Callable[[Tensor], dict[str, Tensor]]
) -> Callable[[Tensor], dict[str, float]]:
    """Extends `metrics`, which gives the objectives `_first` and `_second`, with their values for `reference`."""
    known = metrics(reference)
    baseline = {f"{end}_reference": known[end] for end in ("_first", "_second")}
    return lambda output: {name: value.item() for name, value in (metrics(output) | baseline).items()}
