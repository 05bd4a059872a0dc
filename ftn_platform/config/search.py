"""Searches over ranges of values, as a sweep's file describes them."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, PositiveFloat, model_validator

from ftn_platform.config.settings import Settings

Parameters = dict[str, Any]
"""A value for each searched key."""

_DRAWS_PER_SAMPLE = 20


class Range(Settings):
    """One of Ray Tune's distributions."""

    uniform: tuple[float, float] | None = None
    loguniform: tuple[PositiveFloat, PositiveFloat] | None = None
    randint: tuple[int, int] | None = None
    """As in Tune, the upper bound is left out."""
    choice: list[Any] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _is_one_distribution(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give exactly one of uniform, loguniform, randint and choice.")
        if not self.choice and self.bounds[0] >= self.bounds[1]:
            raise ValueError("give the lower bound first, and then a higher one.")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        return self.uniform or self.loguniform or self.randint or (0, 0)

    def draw(self, generator: random.Random) -> Any:
        if self.choice:
            return generator.choice(self.choice)
        if self.randint:
            return generator.randrange(*self.randint)
        if self.loguniform:
            return self.rounded(math.exp(generator.uniform(*map(math.log, self.loguniform))))
        return self.rounded(generator.uniform(*self.bounds))

    def rounded(self, value: float) -> float:
        """Rounds to about three digits of the value or of the range, so that a variant's name can hold it exactly."""
        if self.randint:
            return value
        low, high = self.bounds
        digits = 2 - math.floor(math.log10(value if self.loguniform else high - low))
        return min(max(round(value, digits), low), high)


@dataclass(frozen=True)
class Search:
    """What Optuna needs to go on from the first, random samples."""

    ranges: dict[str, Range]
    samples: int
    """The number of samples for each template."""
    templates: dict[str, dict[str, Any]]
    """By name, the values of each variant that is sampled for."""
    first: list[Parameters]
    """The random samples, which are among the sweep's variants from the start."""

    def inputs(self) -> object:
        return [{key: own.model_dump() for key, own in self.ranges.items()}, self.samples]


def random_samples(ranges: Mapping[str, Range], count: int) -> list[Parameters]:
    """Draws up to `count` distinct samples, deterministically. A larger `count` keeps the earlier samples."""
    generators = {key: random.Random(key) for key in ranges}
    samples: list[Parameters] = []
    for _ in range(count * _DRAWS_PER_SAMPLE):
        if len(samples) == count:
            break
        if (sample := {key: own.draw(generators[key]) for key, own in ranges.items()}) not in samples:
            samples.append(sample)
    return samples


def variant_name(template: str, parameters: Parameters) -> str:
    labels = (f"{key.removeprefix('method.')}={value}" for key, value in parameters.items())
    return " ".join([template, *labels]).strip()
