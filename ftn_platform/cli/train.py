"""`ftn train`"""

import logging
import os
import sys
from argparse import Namespace
from typing import NoReturn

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
    from ftn_platform.training import Workers, check_gpus
    from ftn_platform.workflow import Untracked, follow, leading, make_plan

    if not launched:
        check_gpus(pipeline.resources)
    plan = make_plan(Sweep(pipeline.name, {METHODS.resolve(pipeline.method).label: pipeline}))
    if pipeline.resources.workers > 1 and not launched:
        _relaunch(pipeline.resources.workers, arguments)
    workers = Workers(pipeline.resources.gpus_per_worker)
    if not workers.is_main:
        follow(plan, workers)
        return None
    with leading(workers) as execute:
        if arguments.untracked:
            return run_and_rank(plan, execute, Untracked())

        from ftn_platform.tracking import MlflowTracker

        return run_and_rank(plan, execute, MlflowTracker(plan.name))


def _relaunch(workers: int, arguments: Namespace) -> NoReturn:
    """Runs this command under torchrun on this machine, and exits as its workers did."""
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // workers, 1)))
    launcher = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={workers}"]
    flags = [f"--{flag}" for flag in ("json", "untracked") if getattr(arguments, flag)]
    logging.disable(logging.ERROR)  # The workers say what went wrong, and torchrun would bury it.
    try:
        torchrun.main([*launcher, "-m", "ftn_platform", "train", arguments.pipeline, *arguments.overrides, *flags])
    except SignalException as error:
        sys.exit(128 + error.sigval)
    except ChildFailedError as error:
        status = error.get_first_failure()[1].exitcode
        sys.exit(status if status > 0 else f"ftn: a worker was killed by signal {-status}.")
    sys.exit(0)
