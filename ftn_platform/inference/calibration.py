"""Which α serves which level."""

import numpy as np

from ftn_platform.config import Settings
from ftn_platform.errors import UserError


class Calibration(Settings):
    """The α found for each of a few levels, joined by straight lines."""

    levels: tuple[float, ...]
    alphas: tuple[float, ...]

    def alpha_for(self, level: float) -> float:
        low, high = min(self.levels), max(self.levels)
        if not low <= level <= high:
            raise UserError(f"Level {level:g} is outside this model's range. Give one from {low:g} to {high:g}.")
        order = np.argsort(self.levels)
        return round(float(np.interp(level, np.take(self.levels, order), np.take(self.alphas, order))), 9)
