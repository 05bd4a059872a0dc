"""`ftn sweep`"""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ftn_platform.cli.reply import Reply
from ftn_platform.config import load_sweep, parse_overrides


def run(arguments: Namespace) -> Reply:
    # Each import takes seconds, so it waits until all that can be checked without it has passed.
    sweep = load_sweep(arguments.sweep, parse_overrides(arguments.overrides))

    from ftn_platform.model_sources import fetch_checkpoints
    from ftn_platform.recipe import resolve

    sweep = fetch_checkpoints(sweep)
    for pipeline in sweep.variants.values():
        resolve(pipeline)

    from ftn_platform.cli.sweep_output import open_tracker, run_and_rank
    from ftn_platform.orchestration.cluster import connect
    from ftn_platform.orchestration.tuner import run_trials
    from ftn_platform.workflow.plan import Plan

    plan = Plan(sweep)
    tracker = ThreadPoolExecutor().submit(open_tracker, plan)  # MLflow starts while Ray does.
    with connect([job.pipeline.resources for job in plan.jobs]) as cluster:
        for job in plan.jobs:
            cluster.allocate(job.pipeline.resources, 1)  # Refuses a job that this machine is too small for.
        return run_and_rank(plan, partial(run_trials, cluster), tracker.result())
