"""The Python interface. Training and MLflow are imported only by the calls that need them."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from ftn_platform.config import Pipeline, flatten, load_pipeline, override, validate
from ftn_platform.errors import JobError, UserError
from ftn_platform.exporting import export
from ftn_platform.inference import Dial, attach
from ftn_platform.methods import DNI, FTN, AdaFM, CFSNet, DynamicNet, FullFTN
from ftn_platform.model_sources import load, with_checkpoint_files
from ftn_platform.networks import build_network, clone
from ftn_platform.promotion import TOLERANCE

__all__ = [
    "DNI",
    "FTN",
    "AdaFM",
    "CFSNet",
    "Dial",
    "DynamicNet",
    "FullFTN",
    "JobError",
    "UserError",
    "adapt",
    "attach",
    "build_network",
    "export",
    "load",
    "promote",
    "rollback",
    "trainable",
]

Location = str | os.PathLike[str]

_ADAPT_KEYS = (
    *("seed", "storage", "task.", "adaptation.", "training.", "evaluation.", "resources.gpus_per_worker"),
    *("data.patch", "data.batch", "data.pool", "data.shuffle_colours"),
)


def adapt(
    model: Dial,
    train: Location,
    levels: tuple[float, float],
    *,
    validation: Location | None = None,
    steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Runs phase 2 and calibration in this process, and returns the α-sweep on the validation images.

    `levels` are the base network's level and the level for α = 1. `settings` are further pipeline
    keys, such as `{"task.clip": False}`. If training fails, `model` stays as it was.
    """
    from ftn_platform.progress import StepBars
    from ftn_platform.recipe import resolve
    from ftn_platform.training import Progress, Workers
    from ftn_platform.training import train as fit
    from ftn_platform.workflow.job import adapt_and_calibrate
    from ftn_platform.workflow.plan import splits_of

    if not isinstance(model, Dial):
        raise UserError("adapt takes a dial. Make one with model = ftn.attach(net, ftn.FTN()).")
    for key in flatten(settings or {}):
        if not key.startswith(_ADAPT_KEYS):
            raise UserError(f"{key} has no effect in ftn.adapt. Its settings are: {', '.join(_ADAPT_KEYS)}")
    own = {"name": "adapt", "task": model.task.model_dump() if model.task else {"name": "denoise"}}
    given = {
        "method": model.method.model_dump(),
        "task.levels": levels,
        "data": {"train": str(train), "validation": validation and str(validation)},
        "adaptation": {} if steps is None else {"steps": steps},
    }
    pipeline = resolve(validate(Pipeline, override(own, settings or {}, given)), model.traits)
    splits = splits_of(pipeline)
    workers = Workers(pipeline.resources.gpus_per_worker, alone=True)
    trained = clone(model)
    with StepBars() as bars, torch.autocast(workers.device.type, enabled=False):  # The caller may be in autocast.

        def observe(event: object) -> None:
            if isinstance(event, Progress):
                bars.advance(model.method.label, event.step, pipeline.adaptation.steps, event.metrics)

        report = adapt_and_calibrate(trained, pipeline, splits, workers, partial(fit, report=observe))
    model.adapter.load_state_dict(trained.adapter.state_dict())
    model.task, model.calibration, model.estimator = trained.task, trained.calibration, trained.estimator
    return report.as_json()


def promote(
    model: str,
    *,
    reason: str | None = None,
    data: Location | None = None,
    tolerance: float = TOLERANCE,
    force: bool = False,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Scores `models:/NAME/VERSION` against the champion, and makes it the champion if it passes.

    Returns what `ftn promote --json` prints. A refusal raises nothing: `outcome` is "refused", with `objections`.
    """
    from ftn_platform.promotion import policy

    if not isinstance(model, str):
        raise UserError(f"promote takes an address such as 'models:/NAME/VERSION', not a {type(model).__name__}.")
    return policy.promote(model, reason=reason, data=data, tolerance=tolerance, force=force, dry_run=dry_run)


def rollback(name: str, *, reason: str | None = None) -> dict[str, Any]:
    """Restores the previous champion of the registered model `name`. Returns what `ftn rollback --json` prints."""
    from ftn_platform.promotion import policy

    return policy.rollback(name, reason=reason)


def trainable(pipeline: Location, settings: Mapping[str, Any] | None = None) -> Callable[[dict[str, Any]], None]:
    """A function for `ray.tune.Tuner` that runs the pipeline with a trial's keys, and reports `score` and `uri`."""
    from ftn_platform.orchestration.trainable import trainable as for_tune
    from ftn_platform.recipe import resolve

    recipe = with_checkpoint_files(load_pipeline(str(pipeline), settings or {}))
    resolve(recipe)  # A mistake shows here, and not in every trial.
    return for_tune(recipe)
