"""What runs on the cluster: a Tune trial, which starts a job's workers through Ray Train.

Jobs and events travel as bytes, so that the actors which only pass them on need not import their classes.
"""

import pickle
from typing import Any

import torch
from ray import train
from ray.train.torch import TorchTrainer
from ray.util.queue import Queue

from ftn_platform.allocator import keep_freed_memory
from ftn_platform.orchestration.capacity import Allocation


def run_trial(
    config: dict[str, str], work: dict[str, tuple[bytes, Allocation]], events: Queue, scratch: str
) -> dict[str, Any]:
    job, allocation = work[config["job"]]
    trainer = TorchTrainer(
        lambda: _work(job, allocation, events),
        scaling_config=train.ScalingConfig(
            num_workers=allocation.workers,
            use_gpu=allocation.gpus > 0,
            resources_per_worker={"CPU": allocation.cpus, "GPU": allocation.gpus},
        ),
        run_config=train.RunConfig(name=config["job"], storage_path=scratch),
    )
    try:
        trainer.fit()
    except train.WorkerGroupError as error:
        return {"crash": str(next(iter(error.worker_failures.values()), error)).strip()}
    return {"crash": None}


def _work(job: bytes, allocation: Allocation, events: Queue) -> None:
    from ftn_platform.training import Workers
    from ftn_platform.workflow import run_job

    keep_freed_memory()
    torch.set_num_threads(allocation.cpus)
    run_job(pickle.loads(job), Workers(allocation.gpus), lambda *event: events.put(pickle.dumps(event)))
