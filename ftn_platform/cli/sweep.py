"""`ftn sweep`"""

from argparse import Namespace

from ftn_platform.cli.reply import Reply
from ftn_platform.config import load_sweep, parse_overrides


def run(arguments: Namespace) -> Reply:
    # Each import takes seconds, so it waits until all that can be checked without it has passed.
    sweep = load_sweep(arguments.sweep, parse_overrides(arguments.overrides))

    from ftn_platform.recipe import resolve

    for pipeline in sweep.variants.values():
        resolve(pipeline)

    from ftn_platform.workflow import make_plan

    plan = make_plan(sweep)

    from ftn_platform.cli.jobs import run_and_rank
    from ftn_platform.orchestration.tuner import ray_executor
    from ftn_platform.tracking import MlflowTracker

    with ray_executor(plan) as execute:
        return run_and_rank(plan, execute, MlflowTracker(plan.name))
