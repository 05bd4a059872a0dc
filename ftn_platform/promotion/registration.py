"""Registering a saved model that no tracked job made, with the scores and the report that a job would give it."""

import logging
import os
from typing import Any

from ftn_platform import storage
from ftn_platform.config import Evaluation, check_model_name
from ftn_platform.data import ImageSet, shard_once
from ftn_platform.errors import UserError
from ftn_platform.evaluation import AlphaSweep, Evaluator
from ftn_platform.inference import Dial, best_device, load_folder, to_best_device
from ftn_platform.inference.saved_model import read_description
from ftn_platform.promotion.gate import overlaps, paired, recorded_images
from ftn_platform.tracking import MlflowTracker
from ftn_platform.workflow.job import analyse
from ftn_platform.workflow.recorder import attach_comparison, attach_result
from ftn_platform.workflow.validation import Validation, place_of

log = logging.getLogger(__name__)


def register(folder: str | os.PathLike[str], name: str, data: str | os.PathLike[str] | None) -> dict[str, Any]:
    """Returns what `ftn register --json` prints. The same model and images again give the same version."""
    check_model_name(name)
    if str(folder).startswith("models:"):
        raise UserError(f"{folder} is registered already. Give a folder that model.save wrote.")
    path = storage.locate(folder)
    dial, description = to_best_device(load_folder(path)), read_description(path)
    record, images, unscored = _validation(dial, os.fspath(data) if data else None)
    tags = {"variant": path.name} | (record.tags() if images else {})
    notes = f"{dial.method.label} on {description['network']['name']}, registered from {path}."
    result: dict[str, Any] = {}
    if images and dial.task and dial.calibration:
        log.info("Scoring %s on %d validation image(s)", path, len(images))
        evaluator = Evaluator(dial.task.prepared(dial.traits), images, dial.traits, best_device(), crop=record.crop)
        report = AlphaSweep(dial, evaluator, Evaluation().alphas).report(dial.calibration)
        result, samples = analyse(dial, evaluator)
        result["validation"] = report.as_json()
        tags |= {"validation_score": f"{report.score:.3f}", "collapsed": str(report.collapsed).lower()}
        notes += f"\n\nWhole-path validation score {report.score:.3f}."
    if dial.task:
        tags |= {"task": dial.task.name, "levels": "{:g} to {:g}".format(*dial.task.levels)}

    tracker, key = MlflowTracker(name), storage.fingerprint([description, images and images.fingerprint])
    run, _ = tracker.open(key, path.name)
    tracker.describe(run, {"method": dial.method.name}, {"ftn.role": "registration"})
    summary = {"uri": tracker.register(run, key, path, notes, tags), "run_id": run, "variant": path.name}
    if dial.task and result:
        attach_result(tracker, run, result, samples)
        scores = {"score": report.score, "collapsed": report.collapsed, "schedule": "", "folder": str(path)}
        attach_comparison(tracker, run, name, [summary | scores | result], [samples], dial.task.headline, {})
    tracker.set_status(run, "FINISHED")
    return {"uri": summary["uri"], "run_id": run, "validation": result.get("validation"), "unscored": unscored}


def _validation(dial: Dial, data: str | None) -> tuple[Validation, ImageSet | None, str | None]:
    """The version's record of its data, and either the images to score it on or why there are none."""
    record = Validation.from_record(dial.validation)
    if not (dial.task and dial.calibration):
        why = "It has no levels. Call ftn.calibrate(model, images, levels), save it, and register it again."
        if data:
            raise UserError(f"The model cannot be scored on --data. {why}")
        return record, None, why
    if data:
        images = paired(shard_once(data, storage.locate(storage.home()) / "shards"), dial.task, "--data")
        if overlaps(images, record.train_shards, record.held_out) or overlaps(images, record.test_shards):
            raise UserError("--data holds training or test images of this model. Give images that it has not seen.")
        place = {"shards": place_of(images), "held_out": None, "fingerprint": images.fingerprint}
        record = record.model_copy(update=place)
    try:
        return record, recorded_images(record, dial.task), None
    except UserError as error:
        return record, None, str(error)
