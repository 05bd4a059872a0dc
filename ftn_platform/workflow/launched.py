"""Running a plan without Ray, in this process and any that were launched with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ftn_platform.training import Workers, stopping_on_sigterm
from ftn_platform.workflow.events import Emit
from ftn_platform.workflow.plan import Job, Plan
from ftn_platform.workflow.sweep import Execute
from ftn_platform.workflow.worker import run_job


@contextmanager
def leading(workers: Workers) -> Iterator[Execute]:
    """For the main worker, which alone decides what is left to do."""

    def execute(jobs: Sequence[Job], emit: Emit) -> None:
        for job in jobs:
            workers.broadcast(job.key)
            run_job(job, workers, emit)

    with stopping_on_sigterm():
        yield execute
    workers.broadcast("")
    workers.disband()


def follow(plan: Plan, workers: Workers) -> None:
    """For every other worker: joins each job that the main one starts."""
    jobs = {job.key: job for job in plan.jobs}
    while key := workers.broadcast(""):
        run_job(jobs[key], workers, lambda key, event: None)
    workers.disband()
