"""Running one job on its workers, and leaving its result in storage."""

import time
from functools import partial

from ftn_platform.errors import JobError, UserError
from ftn_platform.training import Workers
from ftn_platform.version import code_version
from ftn_platform.workflow.events import Emit, Failed, Finished, Started
from ftn_platform.workflow.plan import Job
from ftn_platform.workflow.products import produce


def run_job(job: Job, workers: Workers, emit: Emit) -> None:
    """Every worker calls this; the main one emits and writes. A failure with a known cause is an event."""
    tell = partial(emit, job.key) if workers.is_main else lambda event: None
    precision = str(workers.precision(job.pipeline)).removeprefix("torch.")
    compiled = ", compiled" if workers.compiles(job.pipeline) else ""
    tell(Started(f"{workers.count} × {workers.device.type}, {precision}{compiled}"))
    start = time.monotonic()
    try:
        result = produce(job, workers, tell)
        if workers.is_main:
            job.finish({**result, "code_version": code_version(), "seconds": round(time.monotonic() - start, 1)})
        tell(Finished())
    except (JobError, UserError) as error:
        tell(Failed(str(error)))
