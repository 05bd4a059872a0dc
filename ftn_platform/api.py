"""The Python interface. Training and MLflow are imported only by the calls that need them."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import Tensor

from ftn_platform.config import load_pipeline
from ftn_platform.errors import JobError, UserError
from ftn_platform.exporting import export
from ftn_platform.inference import Dial, attach
from ftn_platform.methods import DNI, FTN, AdaFM, CFSNet, DynamicNet, FullFTN
from ftn_platform.model_sources import load, with_checkpoint_files
from ftn_platform.networks import build_network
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
    "calibrate",
    "export",
    "load",
    "promote",
    "register",
    "rollback",
    "trainable",
]

Location = str | os.PathLike[str]


def adapt(
    model: Dial,
    train: Location | Iterable[Any],
    levels: tuple[float, float],
    *,
    validation: Location | Iterable[Any] | None = None,
    steps: int | None = None,
    loss: Callable[..., Tensor] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Runs phase 2 and calibration in this process, and returns the α-sweep on the validation images.

    `train` and `validation` are clean images, or loaders of (degraded, clean, level). `levels` are the base network's
    level and the level for α = 1. `loss(output, clean)` replaces the task's. `settings` are further pipeline
    keys, such as `{"task.clip": False}`. If training fails, `model` stays as it was.
    """
    from ftn_platform.workflow.adapting import adapt_in_place

    return adapt_in_place(model, train, validation, levels, steps, loss, settings or {})


def calibrate(
    model: Dial,
    images: Location | Iterable[Any],
    levels: tuple[float, float] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Gives a dial that you trained yourself its task, levels and estimator, and returns the α-sweep on `images`.

    These are clean images, or a loader of (degraded, clean, level). `levels` default to the model's. No weight changes.
    """
    from ftn_platform.workflow.adapting import adapt_in_place

    return adapt_in_place(model, None, images, levels, None, None, settings or {})


def register(folder: Location, name: str, *, data: Location | None = None) -> dict[str, Any]:
    """Makes a saved model the next version of `name`. Returns what `ftn register --json` prints.

    It is scored on `data`, or else on the images that calibrated it.
    """
    from ftn_platform.promotion import registration

    return registration.register(folder, name, data)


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
