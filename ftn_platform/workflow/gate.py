"""Whether a candidate may replace the champion."""

from dataclasses import dataclass
from typing import Any

import torch

from ftn_platform.data import ImageSet
from ftn_platform.errors import JobError, UserError
from ftn_platform.evaluation import AlphaSweep, Bench, Point, Report, evenly_spaced
from ftn_platform.inference import Dial, best_device, ready, run_tiled

_PROBED_ALPHAS = 11


@dataclass(frozen=True)
class Verdict:
    objections: list[str]
    """Why the candidate fails, with the figures. Empty if it passes."""
    candidate: Report | None = None
    champion: Report | None = None
    """At the same levels as the candidate's. None if there is nothing to compare with."""


def judge(candidate: Dial, champion: Dial | None, images: ImageSet, crop: int, tolerance: float) -> Verdict:
    """Scores both on the same inputs, at the champion's levels, each at the α that its calibration gives."""
    if not (candidate.task and candidate.calibration):
        return Verdict(["It was never adapted, so it has no task and no levels."])
    if champion and (difference := _difference(candidate, champion)):
        return Verdict([f"It does another task than the champion: {difference}."])
    if not (measured := _finite_sweep(candidate, images, crop)):
        return Verdict(["Its output is not finite at some α."])
    sweep, report = measured
    objections = _collapses(candidate, sweep, report)
    # A champion that was forced through with no finite output sets no bar.
    if not (champion and (theirs := _finite_sweep(champion, images, crop))):
        return Verdict(objections, report)
    bar = theirs[1]
    report = sweep.report(candidate.calibration, [row.level for row in bar.levels])
    if report.score < bar.score - tolerance:
        objections.append(
            f"Its whole-path score is {report.score:.3f} and the champion's is {bar.score:.3f}. "
            f"That is {bar.score - report.score:.3f} worse, and the tolerance is {tolerance:g}."
        )
    return Verdict(objections, report, bar)


def _difference(candidate: Dial, champion: Dial) -> str | None:
    """A candidate may serve more levels than the champion, but no fewer."""
    if not (candidate.task and champion.task):
        return None
    ours, theirs = _purpose(candidate), _purpose(champion)
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            return f"its {key} is {ours.get(key)}, and the champion's is {theirs.get(key)}"
    (low, high), (least, most) = sorted(candidate.task.levels), sorted(champion.task.levels)
    if low > least or high < most:
        return f"it serves levels {low:g} to {high:g}, and the champion serves {least:g} to {most:g}"
    return None


def _purpose(dial: Dial) -> dict[str, Any]:
    assert dial.task is not None
    task = {f"task.{key}": value for key, value in dial.task.protocol().items() if key != "levels"}
    return task | {"number of colours": dial.traits.colours}


@torch.no_grad()
def _finite_sweep(dial: Dial, images: ImageSet, crop: int) -> tuple[AlphaSweep, Report] | None:
    """The dial's sweep at its own levels, unless its output is somewhere not finite."""
    if not (dial.task and dial.calibration):
        return None
    if not all(weights.isfinite().all() for weights in dial.parameters()):
        return None
    ready(dial)
    bench = Bench(dial.task.prepared(dial.traits), images, dial.traits, best_device(), crop=crop)
    far = dial.task.levels[1]
    if not (first := next((image for image in bench.images if bench.has(image[0], far)), None)):
        raise UserError(f"These images have no pair at level {far:g}. Name others with --data.")
    probe = bench.degraded(bench.clean(*first), first[0], far)
    try:
        # Scores are of clipped outputs, in which infinity passes for white.
        networks = map(dial.at, evenly_spaced(_PROBED_ALPHAS))
        if not all(run_tiled(network, probe, dial.traits).isfinite().all() for network in networks):
            return None
    except UserError:  # A fold whose weights overflow.
        return None
    sweep = AlphaSweep(dial, bench, 2)
    try:
        return sweep, sweep.report(dial.calibration)
    except JobError:
        return None


def _collapses(dial: Dial, sweep: AlphaSweep, report: Report) -> list[str]:
    """The report says whether the dial has collapsed. This gives the figures at its worst level."""
    if not (report.collapsed and dial.task):
        return []
    rows = []
    for row in report.levels:
        meant = Point(row.level, dial.task.nominal_alpha(row.level))
        rows.append((meant, sweep.measure([meant])[meant]["score"], row.curve[0]["score"], row.curve[1]["score"]))
    (level, alpha), inner, first, last = min(rows, key=lambda row: row[1] - min(row[2:]))
    return [
        f"It collapses between its ends. At level {level:g}, α = {alpha:.2f} scores {inner:.2f}, "
        f"worse than both α = 0 ({first:.2f}) and α = 1 ({last:.2f})."
    ]
