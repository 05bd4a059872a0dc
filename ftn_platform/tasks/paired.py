"""Restoration from the user's own degraded and clean images. A level is any number that orders them."""

from typing import Any

import torch
from pydantic import Field, field_validator, model_validator
from torch import Tensor

from ftn_platform.config import Pair
from ftn_platform.errors import UserError
from ftn_platform.tasks.restoration import Restoration


class Paired(Restoration):
    name: str = "paired"
    pairs: tuple[Pair, ...] = Field(min_length=2)
    """For each level, in order from α = 0 to α = 1: `{level: 1, degraded: FOLDER, clean: FOLDER}`."""

    @model_validator(mode="before")
    @classmethod
    def _ends_are_the_first_and_last_pair(cls, values: dict[str, Any]) -> dict[str, Any]:
        try:
            ends = [dict(values["pairs"][index])["level"] for index in (0, -1)]
        except (LookupError, TypeError, ValueError):
            ends = [0, 1]  # The validator of `pairs` reports the error.
        return {"levels": ends if len(values.get("pairs") or ()) > 1 else [0, 1], **values}

    @field_validator("pairs")
    @classmethod
    def _levels_are_in_order(cls, pairs: tuple[Pair, ...]) -> tuple[Pair, ...]:
        levels = [pair.level for pair in pairs]
        if levels not in (sorted(set(levels)), sorted(set(levels), reverse=True)):
            raise ValueError("give each level once, in rising or falling order.")
        return pairs

    @model_validator(mode="after")
    def _ends_have_pairs(self) -> "Paired":
        if missing := set(self.levels) - {pair.level for pair in self.pairs}:
            raise ValueError(f"level {min(missing):g} has no folders in task.pairs.")
        return self

    @property
    def folders(self) -> tuple[Pair, ...]:
        return tuple(pair for pair in self.pairs if min(self.levels) <= pair.level <= max(self.levels))

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        raise UserError(f"There are no degraded images for level {level:g}. Give a level from task.pairs.")
