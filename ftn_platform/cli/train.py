"""`ftn train`"""

import logging
import os
from argparse import Namespace

from ftn_platform.cli.reply import Reply
from ftn_platform.config import Sweep, load_pipeline, parse_overrides


def run(arguments: Namespace) -> Reply | None:
    overrides = parse_overrides(arguments.overrides)
    if launched := os.environ.get("WORLD_SIZE"):
        overrides["resources.workers"] = int(launched)
        if os.environ.get("RANK", "0") != "0":
            logging.getLogger("ftn_platform").setLevel(logging.ERROR)
    pipeline = load_pipeline(arguments.pipeline, overrides)

    from ftn_platform.recipe import resolve

    resolve(pipeline)  # The imports below take seconds.

    from ftn_platform.cli.jobs import run_and_rank
    from ftn_platform.methods import METHODS
    from ftn_platform.training import Workers, check_gpus, exiting_on_failure, launch_workers
    from ftn_platform.workflow import Untracked, follow, leading, make_plan

    if not launched:
        check_gpus(pipeline.resources)
    plan = make_plan(Sweep(pipeline.name, {METHODS.resolve(pipeline.method).label: pipeline}))
    if pipeline.resources.workers > 1 and not launched:
        flags = [f"--{flag}" for flag in ("json", "untracked") if getattr(arguments, flag)]
        launch_workers(
            pipeline.resources.workers,
            ["-m", "ftn_platform", "train", arguments.pipeline, *arguments.overrides, *flags],
        )
        return None
    workers = Workers(pipeline.resources.gpus_per_worker)
    with exiting_on_failure(workers):
        if not workers.is_main:
            follow(plan, workers)
            return None
        with leading(workers) as execute:
            if arguments.untracked:
                return run_and_rank(plan, execute, Untracked())

            from ftn_platform.tracking import MlflowTracker

            return run_and_rank(plan, execute, MlflowTracker(plan.name))
