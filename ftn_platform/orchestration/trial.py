"""What runs on the cluster: a Tune trial, which starts a job's workers through Ray Train, and again if they die.

Jobs travel as bytes, so that the actors which only pass them on need not import their classes.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray import train
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

from ftn_platform.config import Resources
from ftn_platform.errors import UserError
from ftn_platform.orchestration.capacity import Allocation
from ftn_platform.orchestration.mailbox import Handle
from ftn_platform.orchestration.nodes import await_room

# Ray's own retries would wait forever for a node that is gone. mypy sees the classes of Train's first version.
_NO_RETRIES = train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0)  # type: ignore[call-arg]


@dataclass(frozen=True)
class Work:
    job: bytes
    resources: Resources
    peers: int
    """The jobs that share the cluster, this one included."""
    node_wait: float


def run_trial(config: dict[str, str], work: dict[str, Work], mailbox: Handle, scratch: str) -> dict[str, Any]:
    """Returns, as `crash`, why the job ended without saying so itself."""
    key = config["job"]
    own, retries = work[key], work[key].resources.retries

    def warn(text: str) -> None:
        mailbox.post.remote(key, "Warned", text)

    def count(*kinds: str) -> int:
        return ray.get(mailbox.count.remote(key, *kinds))

    checkpoints = fruitless = 0
    while True:
        try:
            allocation = await_room(own.resources, own.peers, own.node_wait, warn)
            run_workers(partial(_work, own.job, allocation, mailbox), allocation, scratch)
            return {"crash": None}
        except UserError as error:
            return {"crash": str(error)}
        except train.TrainingFailedError as error:
            if isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError):
                continue  # The nodes are busy, or have changed since they were counted.
            crash = cause(error)
        if count("Finished", "Failed"):
            return {"crash": None}
        before, checkpoints = checkpoints, count("Checkpointed")
        fruitless = 1 if checkpoints > before else fruitless + 1
        if fruitless > retries:
            return {"crash": crash}
        warn(f"A worker was lost, so the job starts again ({fruitless} of {retries}). {crash.splitlines()[0][:200]}")


def run_workers(function: Callable[[], Any], allocation: Allocation, scratch: str) -> Any:
    """What `function` returns on the main worker. It runs once on each, in one process group."""
    trainer = TorchTrainer(
        lambda: function(),  # Ray counts the parameters, which a partial function keeps.
        scaling_config=train.ScalingConfig(
            num_workers=allocation.workers,
            use_gpu=allocation.gpus > 0,
            resources_per_worker={"CPU": allocation.cpus, "GPU": allocation.gpus},
        ),
        run_config=train.RunConfig(
            name=uuid.uuid4().hex,  # Under a name it knows, Ray would resume its own state.
            storage_path=scratch,
            failure_config=_NO_RETRIES,
        ),
    )
    return trainer.fit().return_value  # type: ignore[attr-defined]


def _work(job: bytes, allocation: Allocation, mailbox: Handle) -> None:
    from ftn_platform.orchestration.worker import work

    work(job, allocation, mailbox)


def cause(error: Exception) -> str:
    """What the first of the failed workers met, if any did."""
    first = next(iter(getattr(error, "worker_failures", {}).values()), error)
    return str(first).strip() or repr(first)
