"""How many worker pods a sweep needs, and how large."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from ftn_platform.config import Pipeline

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
    cpus: int
    gpus: int
    memory: int
    """In GiB. Like `cpus` and `gpus`, it is for each pod."""


def size_for(pipelines: Collection[Pipeline], parallel: int, gpus_per_pod: int) -> Size:
    """Equal pods on which `parallel` jobs of any of the `pipelines` run at once, or all if there are fewer."""
    specialists = max(pipeline.evaluation.levels if pipeline.specialists.steps else 0 for pipeline in pipelines)
    jobs = min(max(len(pipelines), 1 + specialists), parallel)
    sizes = [_size(pipeline, jobs, gpus_per_pod) for pipeline in pipelines]
    return Size(jobs, *(max(getattr(size, name) for size in sizes) for name in ("pods", "cpus", "gpus", "memory")))


def _size(pipeline: Pipeline, jobs: int, gpus_per_pod: int) -> Size:
    resources, pool = pipeline.resources, pipeline.data.pool / 2**30
    workers = jobs * resources.workers
    if not resources.gpus_per_worker:
        memory = math.ceil(_MEMORY_PER_POD + _MEMORY_PER_WORKER + pool)
        return Size(jobs, workers, resources.cpus_per_worker or _CPUS_WITHOUT_GPU, 0, memory)
    per_gpu = math.floor(1 / resources.gpus_per_worker + 1e-9)
    per_pod = min(per_gpu * gpus_per_pod, workers)
    gpus = math.ceil(per_pod / per_gpu)
    cpus = per_pod * resources.cpus_per_worker if resources.cpus_per_worker else max(_CPUS_PER_GPU * gpus, per_pod)
    memory = math.ceil(_MEMORY_PER_POD + per_pod * (_MEMORY_PER_GPU_WORKER + pool))
    return Size(jobs, math.ceil(workers / per_pod), cpus, gpus, memory)
