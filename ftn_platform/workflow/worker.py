"""Running one job on its workers, and leaving its result in storage."""

import math
import time
from functools import partial

from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import JobError, UserError
from ftn_platform.training import Workers
from ftn_platform.version import code_version
from ftn_platform.workflow.events import Emit, Failed, Finished, Started
from ftn_platform.workflow.plan import Job
from ftn_platform.workflow.products import produce


def run_job(job: Job, workers: Workers, emit: Emit) -> Failed | None:
    """Every worker calls this; the main one emits and writes.

    A failure with a known cause is an event. It is also returned, as the main worker may not have met it.
    """
    tell = partial(emit, job.key) if workers.is_main else lambda event: None
    start = time.monotonic()
    try:
        precision = str(workers.precision(job.pipeline)).removeprefix("torch.")
        compiled = ", compiled" if workers.compiles(job.pipeline) else ""
        tell(Started(f"{workers.count} × {workers.device.type}, {precision}{compiled}"))
        with storage.waiting_out_outages(*places(job)):
            result = produce(job, workers, tell)
            if workers.is_main:
                if not result["validation"]["score"] > -math.inf:
                    raise JobError("The validation score is not finite. Lower the phase's learning_rate.")
                job.finish({**result, "code_version": code_version(), "seconds": round(time.monotonic() - start, 1)})
    except (JobError, UserError) as error:
        tell(failure := Failed(str(error)))
        return failure
    tell(Finished())
    return None


def places(job: Job) -> list[UPath]:
    """Where a job reads and writes."""
    return [job.root, *(images.folder for images in job.splits.named().values())]
