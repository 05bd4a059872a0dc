"""Scoring a dial over levels and α, and calibrating it."""

from ftn_platform.evaluation.alpha_sweep import AlphaSweep, LevelReport, Report, evenly_spaced, whole_path_score
from ftn_platform.evaluation.calibration import MAX_BATCHES, calibrate
from ftn_platform.evaluation.evaluator import DO_NOTHING, Evaluator, Gather, Point, evaluators

__all__ = [
    "DO_NOTHING",
    "MAX_BATCHES",
    "AlphaSweep",
    "Evaluator",
    "Gather",
    "LevelReport",
    "Point",
    "Report",
    "calibrate",
    "evaluators",
    "evenly_spaced",
    "whole_path_score",
]
