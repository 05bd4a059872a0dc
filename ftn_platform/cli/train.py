"""`ftn train`"""

import logging
import os
from argparse import Namespace
from functools import partial

from ftn_platform.cli.reply import Reply
from ftn_platform.config import Sweep, load_pipeline, parse_overrides


def run(arguments: Namespace) -> Reply | None:
    overrides = parse_overrides(arguments.overrides)
    if launched := os.environ.get("WORLD_SIZE"):
        overrides["resources.workers"] = int(launched)
    if is_follower := launched and os.environ.get("RANK", "0") != "0":
        logging.getLogger("ftn_platform").setLevel(logging.ERROR)
    pipeline = load_pipeline(arguments.pipeline, overrides)

    from ftn_platform.model_sources import with_checkpoint_files
    from ftn_platform.recipe import resolve

    if not is_follower:  # The others get their jobs from the first worker, and need no MLflow.
        resolve(pipeline := with_checkpoint_files(pipeline))  # The imports below take seconds.

    from ftn_platform.training import Workers, check_gpus, exiting_on_failure, launch_workers

    if pipeline.resources.workers > 1 and not launched:
        check_gpus(pipeline.resources)
        flags = [f"--{flag}" for flag in ("json", "untracked") if getattr(arguments, flag)]
        command = ["-m", "ftn_platform", "train", arguments.pipeline, *arguments.overrides, *flags]
        launch_workers(pipeline.resources.workers, command)
        return None

    from ftn_platform.cli.sweep_output import open_tracker, run_and_rank
    from ftn_platform.methods import METHODS
    from ftn_platform.workflow.plan import Plan
    from ftn_platform.workflow.scheduler import follow, run_here

    workers = Workers(pipeline.resources.gpus_per_worker)
    with exiting_on_failure(workers):
        if not workers.is_main:
            follow(workers)
            return None
        plan = Plan(Sweep(pipeline.name, {METHODS.resolve(pipeline.method).label: pipeline}))
        return run_and_rank(plan, partial(run_here, workers), open_tracker(plan, arguments.untracked))
