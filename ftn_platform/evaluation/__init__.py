"""Scoring a dial over levels and α, and calibrating it."""

from ftn_platform.evaluation.alpha_sweep import AlphaSweep, LevelReport, Report, evenly_spaced
from ftn_platform.evaluation.evaluator import Evaluator, Gather, Point, evaluators

__all__ = ["AlphaSweep", "Evaluator", "Gather", "LevelReport", "Point", "Report", "evaluators", "evenly_spaced"]
