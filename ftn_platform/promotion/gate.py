"""The promotion gate: scores a candidate and the champion on the same images, and lists the checks that fail."""

import logging
from dataclasses import dataclass
from typing import Any

import torch

from ftn_platform import storage
from ftn_platform.data import ImageSet, open_shards, pair_up, shard_once
from ftn_platform.data.duplicates import duplicates
from ftn_platform.data.splits import first_few
from ftn_platform.errors import JobError, UserError
from ftn_platform.evaluation import AlphaSweep, Evaluator, Point, Report, evenly_spaced
from ftn_platform.inference import Dial, best_device, load_folder, run_tiled, to_best_device
from ftn_platform.scratch import scratch_folder
from ftn_platform.tasks import Interpolation, Task
from ftn_platform.tracking import Version, download_model
from ftn_platform.workflow.validation import Validation

_PROBED_ALPHAS = 11
_CURE = "Name validation images with --data."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GateResult:
    objections: list[str]
    """One sentence or two for each check that the candidate fails. Empty if it passes."""
    candidate: Report | None = None
    champion: Report | None = None
    """At the same levels as the candidate's. None if there is nothing to compare with."""


def run_gate(
    candidate: Version, champion: Version | None, data: str | None, tolerance: float, force: bool
) -> GateResult:
    """Compares the versions on `data`, or else on the candidate's validation images.

    With `force`, lost images or a damaged champion are an objection and not an error, so they cannot block a repair.
    """
    dial = _load(candidate)
    versions = [candidate, champion] if champion else [candidate]
    given = _unseen_images(data, dial.task, versions) if data else None
    try:
        record = Validation.from_tags(candidate.tags)
        images = given or recorded_images(record, dial.task)
        log.info("Scoring %s on %d validation image(s)", " and ".join(each.address for each in versions), len(images))
        return _compare(dial, _load(champion) if champion else None, images, record.crop, tolerance)
    except UserError as error:
        if not force:
            raise
        return GateResult([f"It could not be scored. {str(error)[:500]}"])


def _load(version: Version) -> Dial:
    with download_model(version.address) as folder:
        return load_folder(folder)


def _compare(candidate: Dial, champion: Dial | None, images: ImageSet, crop: int, tolerance: float) -> GateResult:
    """Scores both on the same inputs, at the champion's levels, each at the α that its calibration gives."""
    if not (candidate.task and candidate.calibration):
        return GateResult(["It was never adapted, so it has no task and no levels."])
    if champion and (difference := _task_difference(candidate, champion)):
        return GateResult([f"It does another task than the champion: {difference}."])
    if not (measured := _finite_sweep(candidate, images, crop)):
        return GateResult(["Its output is not finite at some α."])
    sweep, report = measured
    objections = _collapse_objections(candidate, sweep, report)
    # With no degradation to undo, no restorer can do better than leave its input alone.
    if report.score < report.input_score and not isinstance(candidate.task, Interpolation):
        objections.append(
            f"It scores {report.score:.3f}, which is below the {report.input_score:.3f} of doing nothing."
        )
    # A champion that was promoted by force may have no finite output, and so no score to beat.
    if not (champion and (theirs := _finite_sweep(champion, images, crop))):
        return GateResult(objections, report)
    baseline = theirs[1]
    report = sweep.report(candidate.calibration, [row.level for row in baseline.levels])
    if report.score < baseline.score - tolerance:
        objections.append(
            f"Its whole-path score is {report.score:.3f} and the champion's is {baseline.score:.3f}. "
            f"That is {baseline.score - report.score:.3f} worse, and the tolerance is {tolerance:g}."
        )
    return GateResult(objections, report, baseline)


def _task_difference(candidate: Dial, champion: Dial) -> str | None:
    """How the two tasks differ, if they do. A candidate may serve more levels than the champion, but no fewer."""
    if not (candidate.task and champion.task):
        return None
    ours, theirs = _task_settings(candidate), _task_settings(champion)
    for key in ours | theirs:
        if ours.get(key) != theirs.get(key):
            return f"its {key} is {ours.get(key)}, and the champion's is {theirs.get(key)}"
    (low, high), (least, most) = sorted(candidate.task.levels), sorted(champion.task.levels)
    if low > least or high < most:
        return f"it serves levels {low:g} to {high:g}, and the champion serves {least:g} to {most:g}"
    return None


def _task_settings(dial: Dial) -> dict[str, Any]:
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
    to_best_device(dial)
    evaluator = Evaluator(dial.task.prepared(dial.traits), images, dial.traits, best_device(), crop=crop)
    far = dial.task.levels[1]
    if not (first := next((image for image in evaluator.images if evaluator.has(image[0], far)), None)):
        raise UserError(f"These images have no pair at level {far:g}. Name others with --data.")
    probe = evaluator.degraded(evaluator.clean(*first), first[0], far)
    try:
        # Outputs are clipped before they are scored, which would hide an infinity.
        networks = map(dial.at, evenly_spaced(_PROBED_ALPHAS))
        if not all(run_tiled(network, probe, dial.traits).isfinite().all() for network in networks):
            return None
    except UserError:  # A fold whose weights overflow.
        return None
    sweep = AlphaSweep(dial, evaluator, 2)
    try:
        return sweep, sweep.report(dial.calibration)
    except JobError:
        return None


def _collapse_objections(dial: Dial, sweep: AlphaSweep, report: Report) -> list[str]:
    """If the report says that the dial has collapsed, an objection with the scores at its worst level."""
    if not (report.collapsed and dial.task):
        return []
    rows = []
    for row in report.levels:
        nominal = Point(row.level, dial.task.nominal_alpha(row.level))
        rows.append((nominal, sweep.measure([nominal])[nominal]["score"], row.curve[0]["score"], row.curve[1]["score"]))
    (level, alpha), inner, first, last = min(rows, key=lambda row: row[1] - min(row[2:]))
    return [
        f"It collapses between its ends. At level {level:g}, α = {alpha:.2f} scores {inner:.2f}, "
        f"worse than both α = 0 ({first:.2f}) and α = 1 ({last:.2f})."
    ]


def recorded_images(record: Validation, task: Task | None) -> ImageSet:
    """The images that calibrated and ranked a version, checked against their fingerprint."""
    if record.shards is None:
        raise UserError(f"This version does not record its validation images. {_CURE}")
    if (images := _open_recorded(record.shards)) is None:
        raise UserError(f"This version's validation images, in {record.shards}, are out of reach. {_CURE}")
    images = paired(images, task, record.shards)
    if record.held_out:
        images = images.subset(entry for entry in images.entries if entry.digest in record.held_out)
    if images.fingerprint != record.fingerprint:
        raise UserError(f"The images in {record.shards} have changed since this version was validated. {_CURE}")
    return first_few(images, record.images)


def _unseen_images(location: str, task: Task | None, versions: list[Version]) -> ImageSet:
    """The images at `location`. They are refused if one of `versions` was trained or tested on any of them."""
    images = paired(shard_once(location, scratch_folder("shards")), task, "--data")
    for version in versions:
        address, tags, record = version.address, version.tags, Validation.from_tags(version.tags)
        if images.fingerprint == tags.get("ftn.data.test") or overlaps(images, record.test_shards):
            raise UserError(f"--data holds test images of {address}, which must not choose a model. Give others.")
        if images.fingerprint == tags.get("ftn.data.train") or overlaps(images, record.train_shards, record.held_out):
            raise UserError(f"--data holds training images of {address}. Give images that it has not seen.")
    return images


def overlaps(images: ImageSet, shards: str | None, held_out: tuple[str, ...] | None = None) -> bool:
    seen = _open_recorded(shards) if shards else None
    return bool(seen and {entry.digest for entry in duplicates(images, seen)} - set(held_out or ()))


def paired(images: ImageSet, task: Task | None, label: str) -> ImageSet:
    return pair_up(images, task.folders, task.enlargement, label) if task else images


def _open_recorded(shards: str) -> ImageSet | None:
    """The shards at an address in a version's record, which may be relative to the workspace. None if unreadable."""
    try:
        return open_shards(storage.locate(shards if "://" in shards else storage.home() / shards))
    except (UserError, OSError):
        return None
