"""Early stopping: an asynchronous race, decided by each job itself from what its rivals have stored.

A trial that Tune stops can keep its workers' resources, and would leave nothing for a resumed sweep to go by.
"""

from ftn_platform import storage
from ftn_platform.training import Workers
from ftn_platform.workflow.plan import Job

FORMAT = 1
# In units of the score. Early leads smaller than this often turn round as the rate falls.
_MARGIN = 0.02


class Outrun(Exception):
    """Raised on every worker of a job that has fallen behind."""

    def __init__(self, step: int, score: float) -> None:
        self.step, self.score = step, score


def compete(job: Job, workers: Workers, step: int, score: float) -> None:
    """All workers call this after each validation. Only the 1st, 2nd, 4th, 8th… count, and never the last."""
    rung = step * job.pipeline.training.validations // job.steps
    counts = job.race and rung.bit_count() == 1 and step < job.steps
    if counts and workers.broadcast(workers.is_main and _is_behind(job, rung, score)):
        raise Outrun(step, score)


def _is_behind(job: Job, rung: int, score: float) -> bool:
    folder = job.root / "races" / job.race / str(rung)
    storage.write_document(folder / f"{job.key}.json", FORMAT, {"score": score})
    files = storage.retrying(folder, lambda: list(folder.glob("*.json")))
    scores = [storage.read_document(file, FORMAT)["score"] for file in files]
    return max(scores) > score + _MARGIN
