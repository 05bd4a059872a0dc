"""The α-sweep: a dial's metrics over a grid of levels and α, and the calibration and report made from them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from ftn_platform.errors import JobError
from ftn_platform.evaluation.evaluator import DO_NOTHING, Evaluator, Point
from ftn_platform.inference import Calibration, Dial
from ftn_platform.metrics.distortion import MAX_PSNR

# In units of the score. Smaller dips are noise, as on a dial that has barely moved.
_COLLAPSE_MARGIN = 0.01


def evenly_spaced(count: int) -> list[float]:
    """`count` values from 0 to 1."""
    return [round(index / (count - 1), 9) for index in range(count)]


def whole_path_score(levels: Iterable[tuple[Mapping[str, float], Mapping[str, float]]]) -> float:
    """From each level's metrics and its input's. A level with no degradation is left out: its PSNR has no bound."""
    scores = [(metrics["score"], given.get("psnr", 0) < MAX_PSNR) for metrics, given in levels]
    return fmean([score for score, is_degraded in scores if is_degraded] or [score for score, _ in scores])


@dataclass(frozen=True)
class LevelReport:
    level: float
    alpha: float
    """What `Dial.alpha_for` gives for the level."""
    metrics: dict[str, float]
    best_alpha: float
    """The best α on the evaluated images themselves, as in the paper's grid search."""
    best_metrics: dict[str, float]
    curve: dict[float, dict[str, float]]
    """The metrics at each α of the grid."""
    input_metrics: dict[str, float]
    """Those of doing nothing."""

    def as_json(self) -> dict[str, Any]:
        best = {f"best_{name}": value for name, value in self.best_metrics.items()}
        best |= {f"input_{name}": value for name, value in self.input_metrics.items()}
        curve = [{"alpha": alpha, **metrics} for alpha, metrics in self.curve.items()]
        head = {"level": self.level, "alpha": self.alpha}
        return {**head, **self.metrics, "best_alpha": self.best_alpha, **best, "curve": curve}


@dataclass(frozen=True)
class Report:
    levels: list[LevelReport]
    collapsed: bool
    """Whether, at some inner level, the nominal α scores worse than both α = 0 and α = 1."""
    distance_from_linear: float
    """The mean distance, over the inner levels, between the best α and the nominal α."""
    images: int
    protocol: dict[str, Any]

    @property
    def score(self) -> float:
        """The whole-path score: the mean over the levels, each at its calibrated α."""
        return whole_path_score((level.metrics, level.input_metrics) for level in self.levels)

    @property
    def input_score(self) -> float:
        """The whole-path score of doing nothing."""
        return whole_path_score((level.input_metrics, level.input_metrics) for level in self.levels)

    def as_json(self) -> dict[str, Any]:
        return {
            "score": self.score,
            "input_score": self.input_score,
            **vars(self),
            "levels": [level.as_json() for level in self.levels],
        }


class AlphaSweep:
    """Measures a dial whose weights no longer change. No point is measured twice."""

    def __init__(self, dial: Dial, evaluator: Evaluator, alphas: int) -> None:
        self._dial, self._evaluator = dial, evaluator
        self._grid = evenly_spaced(alphas)
        self._table: dict[Point, dict[str, float]] = {}

    def measure(self, points: Iterable[Point]) -> dict[Point, dict[str, float]]:
        points = list(points)
        if missing := set(points) - self._table.keys():
            networks = {alpha: self._dial.at(alpha) for alpha in {point.alpha for point in missing} - {DO_NOTHING}}
            self._table |= self._evaluator.measure(networks, missing)
        if not all(math.isfinite(self._table[point]["score"]) for point in points):
            raise JobError("The model's output is not finite. Train it with a lower learning rate.")
        return {point: self._table[point] for point in points}

    def calibrate(self, count: int) -> Calibration:
        """Finds the best α for each of `count` levels. The ends stay at 0 and 1, and α is made monotonic."""
        levels = self._evaluator.task.evaluation_levels(count)
        if not self._evaluator.task.calibrated:
            return Calibration(levels=tuple(levels), alphas=tuple(map(self._evaluator.task.nominal_alpha, levels)))
        table = self.measure(Point(level, alpha) for level in levels[1:-1] for alpha in self._grid)
        peaks = [_peak([table[Point(level, alpha)]["score"] for alpha in self._grid]) for level in levels[1:-1]]
        return Calibration(levels=tuple(levels), alphas=tuple(np.maximum.accumulate([0.0, *peaks, 1.0])))

    def report(self, calibration: Calibration, levels: Sequence[float] | None = None) -> Report:
        """The sweep at `levels`, by default the calibrated ones. A level out of range gets the nearest α."""
        low, high = sorted(self._evaluator.task.levels)
        nearest = {level: min(max(level, low), high) for level in levels or calibration.levels}
        whole = self._dial.level_table if calibration == self._dial.calibration else calibration
        calibrated = {level: whole.alpha_for(whole.clamp(level)) for level in nearest}
        nominal = {level: self._evaluator.task.nominal_alpha(inside) for level, inside in nearest.items()}
        tried = {level: sorted({*self._grid, calibrated[level], nominal[level]}) for level in calibrated}
        table = self.measure(Point(level, alpha) for level in tried for alpha in (DO_NOTHING, *tried[level]))
        reports, collapsed = [], False
        for level, alpha in calibrated.items():
            row = {option: table[Point(level, option)] for option in tried[level]}
            best = max(row, key=lambda option: row[option]["score"])
            curve = {option: row[option] for option in self._grid}
            reports.append(
                LevelReport(level, alpha, row[alpha], best, row[best], curve, table[Point(level, DO_NOTHING)])
            )
            collapsed |= row[nominal[level]]["score"] < min(row[0]["score"], row[1]["score"]) - _COLLAPSE_MARGIN
        inner = [row for row in reports if 0 < nominal[row.level] < 1]
        distances = [abs(_peak([point["score"] for point in row.curve.values()]) - nominal[row.level]) for row in inner]
        return Report(
            reports, collapsed, fmean(distances or [0]), len(self._evaluator.images), self._evaluator.protocol()
        )


def _peak(scores: list[float]) -> float:
    """Where in [0, 1] evenly spaced `scores` peak, by a parabola through the best and its neighbours."""
    best = int(np.argmax(scores))
    shift = 0.0
    if 0 < best < len(scores) - 1:
        left, middle, right = scores[best - 1 : best + 2]
        shift = (right - left) / (2 * (2 * middle - left - right))
    return round((best + shift) / (len(scores) - 1), 3)
