"""How many worker pods a sweep needs, and how large."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from ftn_platform.config import Pipeline, Resources

# One core is left for the system on a node with four per GPU.
_CPUS_PER_GPU = 3
_CPUS_WITHOUT_GPU = 2
# In GiB, besides the pool of pixels.
_MEMORY_PER_POD, _MEMORY_PER_WORKER, _MEMORY_PER_GPU_WORKER = 2, 1, 4


@dataclass(frozen=True)
class Size:
    jobs: int
    """That run at once."""
    pods: int
    """The most that run at once."""
    cpus: int
    gpus: int
    memory: int
    """In GiB. Like `cpus` and `gpus`, it is for each pod."""


def with_defaults(resources: Resources) -> Resources:
    """Fills in a worker's GPUs and cores, which a cluster that has no worker pod yet could not tell the sweep."""
    gpus = 1.0 if resources.gpus_per_worker is None else resources.gpus_per_worker
    cpus = max(1, _CPUS_PER_GPU // _workers_per_gpu(gpus)) if gpus else _CPUS_WITHOUT_GPU
    return resources.model_copy(update={"gpus_per_worker": gpus, "cpus_per_worker": resources.cpus_per_worker or cpus})


def size_for(pipelines: Collection[Pipeline], parallel: int, gpus_per_pod: int) -> Size:
    """Equal pods on which `parallel` jobs of any of the `pipelines` run at once, or all if there are fewer."""
    specialists = max(pipeline.evaluation.levels if pipeline.specialists.steps else 0 for pipeline in pipelines)
    jobs = min(max(len(pipelines), 1 + specialists), parallel)
    sizes = [_size(pipeline, jobs, gpus_per_pod) for pipeline in pipelines]
    return Size(jobs, *(max(getattr(size, name) for size in sizes) for name in ("pods", "cpus", "gpus", "memory")))


def _size(pipeline: Pipeline, jobs: int, gpus_per_pod: int) -> Size:
    resources, pool = with_defaults(pipeline.resources), pipeline.data.pool / 2**30
    workers, cpus = jobs * resources.workers, resources.cpus_per_worker
    assert cpus
    if not resources.gpus_per_worker:
        memory = math.ceil(_MEMORY_PER_POD + _MEMORY_PER_WORKER + pool)
        return Size(jobs, workers, cpus, 0, memory)
    per_gpu = _workers_per_gpu(resources.gpus_per_worker)
    per_pod = min(per_gpu * gpus_per_pod, workers)
    gpus = math.ceil(per_pod / per_gpu)
    memory = math.ceil(_MEMORY_PER_POD + per_pod * (_MEMORY_PER_GPU_WORKER + pool))
    return Size(jobs, math.ceil(workers / per_pod), per_pod * cpus, gpus, memory)


def _workers_per_gpu(gpus_per_worker: float) -> int:
    return math.floor(1 / gpus_per_worker + 1e-9)
