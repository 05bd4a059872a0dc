"""Scoring a dial over levels and α, and calibrating it."""

from ftn_platform.evaluation.bench import Bench, Gather, Point
from ftn_platform.evaluation.sweep import AlphaSweep, LevelReport, Report, evenly_spaced

__all__ = ["AlphaSweep", "Bench", "Gather", "LevelReport", "Point", "Report", "evenly_spaced"]
