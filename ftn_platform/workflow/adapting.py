"""Phase 2 on a dial in the caller's process: `ftn.adapt` and `ftn.calibrate`."""

import itertools
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Pipeline, Settings, flatten, override, validate
from ftn_platform.data import Splits, pair_up, shard_once
from ftn_platform.errors import UserError
from ftn_platform.inference import Dial
from ftn_platform.networks import clone
from ftn_platform.progress import StepBars
from ftn_platform.recipe import resolve
from ftn_platform.tasks import TASKS
from ftn_platform.training import Progress, Workers, loaders
from ftn_platform.training import train as training_loop
from ftn_platform.workflow.job import adapt_and_calibrate
from ftn_platform.workflow.plan import splits_of
from ftn_platform.workflow.validation import Validation

Images = str | os.PathLike[str] | Iterable[Any]
"""A source of clean images, or a loader of (degraded, clean, level)."""

_CALIBRATION_KEYS = ("storage", "task.", "evaluation.", "resources.gpus_per_worker")
_LOADER_KEYS = (*_CALIBRATION_KEYS, "adaptation.", "training.")
_TRAINING_KEYS = (*_LOADER_KEYS, "seed", "data.patch", "data.batch", "data.pool", "data.shuffle_colours")

log = logging.getLogger(__name__)


def adapt_in_place(
    model: Dial,
    train: Images | None,
    validation: Images | None,
    levels: tuple[float, float] | None,
    steps: int | None,
    loss: Callable[..., Tensor] | None,
    settings: Mapping[str, Any],
) -> dict[str, Any]:
    """With no `train`, it only calibrates. `model` changes only once all has succeeded."""
    call = "calibrate" if train is None else "adapt"
    if not isinstance(model, Dial):
        raise UserError(f"{call} takes a dial. Make one with model = ftn.attach(net, ftn.FTN()).")
    if not (levels := levels or (model.task.levels if model.task else None)):
        raise UserError("Give the levels at α = 0 and at α = 1, as in levels=(20, 80).")
    has_loader, images = _is_loader(train), train if validation is None else validation
    keys = _CALIBRATION_KEYS if train is None else _LOADER_KEYS if has_loader else _TRAINING_KEYS
    for key in flatten(settings):
        if not key.startswith(keys):
            raise UserError(f"{key} has no effect in this ftn.{call}. Its settings are: {', '.join(keys)}")

    own: dict[str, Any] = {"name": call, "task": model.task.model_dump() if model.task else {"name": "denoise"}}
    if has_loader:  # Its batches may vary in shape, and each new shape would be compiled.
        own["training.compile"] = False
    given: dict[str, Any] = {"method": model.method.model_dump(), "task.levels": levels, "data.train": "not yet known"}
    if train is None or steps is not None:
        given["adaptation.steps"] = steps or 0
    pipeline = validate(Pipeline, override(own, settings, given))
    shards = storage.locate(pipeline.storage or storage.home()) / "shards"
    ends = validate(_Ends, {"levels": levels}).levels
    read = partial(loaders.checked, traits=model.traits, ends=ends)

    passes: list[Iterable[loaders.Batch]] = []
    if _is_loader(images):
        assert isinstance(images, Iterable)
        if (train is not None and not has_loader) or "task.name" in flatten(settings):
            raise UserError("A loader brings its own degradation. To use a task's, calibrate on clean images.")
        taken = loaders.first_batches(rest := read(images))
        if validation is None:
            log.warning("With no validation images, training batches calibrate the dial, so its score is optimistic.")
            passes = [taken, rest]
        folder, pairs = loaders.store_pairs(taken, ends, pipeline.evaluation, shards)
        images = str(folder)
        own["task"] = {"name": "paired", "pairs": [pair.model_dump() for pair in pairs]}
    reads_folder = train is not None and not has_loader
    given["data.train"] = str(train if reads_folder else images)
    given["data.validation"] = None if reads_folder and validation is None else str(images)
    pipeline = resolve(validate(Pipeline, override(own, settings, given)), model.traits)
    if reads_folder:
        splits = splits_of(pipeline)
    else:
        task = TASKS.resolve(pipeline.task)
        only = pair_up(shard_once(str(images), shards), task.folders, task.enlargement, "The images")
        splits = Splits(only, only, None)

    workers, trained = Workers(pipeline.resources.gpus_per_worker, alone=True), clone(model)
    criterion = None if loss is None else loaders.OwnLoss(loss, workers.device)
    batches = itertools.chain(*passes, loaders.repeated(partial(read, train))) if has_loader else None
    with StepBars() as bars, torch.autocast(workers.device.type, enabled=False):  # The caller may be in autocast.

        def observe(event: object) -> None:
            if isinstance(event, Progress):
                bars.advance(model.method.label, event.step, pipeline.adaptation.steps, event.metrics)

        fit = partial(training_loop, report=observe, loader=batches, criterion=criterion)
        report = adapt_and_calibrate(trained, pipeline, splits, workers, fit)
    model.adapter.load_state_dict(trained.adapter.state_dict())
    model.task, model.calibration, model.estimator = trained.task, trained.calibration, trained.estimator
    model.validation = Validation.of(pipeline, splits).record()
    return report.as_json()


class _Ends(Settings):
    levels: tuple[float, float]


def _is_loader(images: Images | None) -> bool:
    if images is None or isinstance(images, str | os.PathLike | UPath):
        return False
    if not isinstance(images, Iterable) or isinstance(images, Tensor):
        raise UserError(
            f"Give a folder or another source of images, or a loader of (degraded, clean, level), "
            f"not a {type(images).__name__}. Wrap a Dataset in a DataLoader."
        )
    return True
