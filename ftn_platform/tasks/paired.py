"""Restoration from the user's own degraded and clean images. A level is any number that orders them."""

from typing import Any

import torch
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from ftn_platform.config import Pair
from ftn_platform.errors import UserError
from ftn_platform.images import quantise
from ftn_platform.tasks.restoration import Restoration


class Paired(Restoration):
    name: str = "paired"
    pairs: tuple[Pair, ...] = Field(min_length=1)
    """For each level, in order from α = 0 to α = 1: `{level: 1, degraded: FOLDER, clean: FOLDER}`. With one, the
    lower levels are blends of its two images, and α = 0 is half its level."""

    @model_validator(mode="before")
    @classmethod
    def _ends_are_the_first_and_last_pair(cls, values: dict[str, Any]) -> dict[str, Any]:
        try:
            first, last = (float(dict(values["pairs"][index]).get("level", 1)) for index in (0, -1))
        except (LookupError, TypeError, ValueError):
            first = last = 1  # The validator of `pairs` reports the error.
        return {"levels": [first, last] if first != last else [(last or 1) / 2, last or 1], **values}

    @field_validator("pairs")
    @classmethod
    def _levels_are_in_order(cls, pairs: tuple[Pair, ...]) -> tuple[Pair, ...]:
        levels = [pair.level for pair in pairs]
        if levels not in (sorted(set(levels)), sorted(set(levels), reverse=True)):
            raise ValueError("give each level once, in rising or falling order.")
        if len(levels) == 1 and levels[0] <= 0:
            raise ValueError("a single level must be above 0, which means no degradation.")
        return pairs

    @model_validator(mode="after")
    def _ends_have_pairs(self) -> "Paired":
        if len(self.pairs) == 1:
            level = self.pairs[0].level
            if not 0 <= self.levels[0] < self.levels[1] == level:
                raise ValueError(f"with one pair, task.levels rise to its level, as in [{level / 2:g},{level:g}].")
        elif missing := set(self.levels) - {pair.level for pair in self.pairs}:
            raise ValueError(f"level {min(missing):g} has no folders in task.pairs.")
        return self

    @property
    def folders(self) -> tuple[Pair, ...]:
        return tuple(pair for pair in self.pairs if min(self.levels) <= pair.level <= max(self.levels))

    @property
    def level_range(self) -> tuple[float, float]:
        return (0, 1.5 * self.levels[1]) if len(self.pairs) == 1 else self.levels

    def pair_level(self, level: float) -> float:
        return self.levels[1] if len(self.pairs) == 1 else level

    def from_pair(self, clean: Tensor, degraded: Tensor, level: float) -> Tensor:
        if level == self.pair_level(level):
            return degraded
        return quantise(self.shrunk(clean).lerp(degraded, level / self.levels[1]))

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        raise UserError(f"There are no degraded images for level {level:g}. Give a level from task.pairs.")
