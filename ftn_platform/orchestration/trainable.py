"""One pipeline as the trial of a user's own Ray Tune search."""

import os
from collections.abc import Callable, Mapping
from contextlib import chdir, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune

from ftn_platform import storage
from ftn_platform.config import Pipeline, Sweep, flatten, override, validate
from ftn_platform.errors import JobError, UserError


def trainable(pipeline: Pipeline) -> Callable[[dict[str, Any]], None]:
    # Tune starts each trial in a folder of its own.
    folder, environment = Path.cwd(), {"FTN_HOME": str(storage.home())}
    if address := os.environ.get("MLFLOW_TRACKING_URI"):
        environment["MLFLOW_TRACKING_URI"] = address
    values = pipeline.model_dump(mode="json", exclude_unset=True)

    def ftn_trial(config: dict[str, Any]) -> None:
        os.environ.update(environment)
        with chdir(folder) if folder.is_dir() else nullcontext():
            _run(validate(Pipeline, override(values, config)), flatten(config))

    return ftn_trial


def _run(pipeline: Pipeline, config: Mapping[str, Any]) -> None:
    from ftn_platform.model_sources import fetch_checkpoints
    from ftn_platform.tracking import MlflowTracker
    from ftn_platform.training import Progress, Workers
    from ftn_platform.workflow.job import Event
    from ftn_platform.workflow.plan import Job, Plan
    from ftn_platform.workflow.scheduler import run_here, run_sweep

    if pipeline.resources.workers > 1:
        raise UserError("A trial of your own search is one process. Set resources.workers=1, or use `ftn sweep`.")
    # A trial can see GPUs that Tune has given to others.
    has_gpu, gpus = bool(ray.get_gpu_ids()), pipeline.resources.gpus_per_worker
    if gpus and not has_gpu:
        raise UserError("Tune gave this trial no GPU. Ask for one with tune.with_resources(trainable, {'gpu': 1}).")

    def watch(job: Job, event: Event) -> None:
        if job.base and isinstance(event, Progress) and "progress/score" in event.metrics:
            tune.report({"score": event.metrics["progress/score"], "step": event.step})

    name = " ".join(f"{key}={value:{'.3g' * isinstance(value, float)}}" for key, value in config.items())
    plan = Plan(fetch_checkpoints(Sweep(pipeline.name, {name or "trial": pipeline})))
    workers = Workers(float(has_gpu) if gpus is None else gpus, alone=True)
    outcome = run_sweep(plan, partial(run_here, workers), MlflowTracker(plan.name), watch)
    if outcome.failures:
        raise JobError(next(iter(outcome.failures.values())))
    (model,) = outcome.models
    tune.report({"step": pipeline.adaptation.steps} | {key: model[key] for key in ("score", "collapsed", "uri")})
