"""Fitting jobs to a cluster. Ray itself would wait forever for resources that will never come."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ftn_platform.config import Resources
from ftn_platform.errors import UserError

Nodes = Sequence[Mapping[str, float]]
"""Each node's `CPU` and `GPU` counts."""

# Decoding is all that a GPU worker needs cores for.
_MAX_CPUS_PER_GPU_WORKER = 8


@dataclass(frozen=True)
class Allocation:
    workers: int
    cpus: int
    """Per worker."""
    gpus: float
    """Per worker."""


def allocate(resources: Resources, nodes: Nodes, jobs: int) -> Allocation:
    """What one of `jobs` jobs gets: as many run at once as can, and then they share the spare cores."""
    least = _least(resources, nodes)
    gpus, at_once = least.gpus, min(concurrency(least, nodes), jobs)
    if not at_once:
        cpus, have = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
        raise UserError(
            f"A job needs {least.workers} worker(s), each with {least.cpus} CPU and {gpus:g} GPU on one node, but "
            f"the cluster has {cpus:g} CPU and {have:g} GPU on {len(nodes)} node(s). Lower resources.workers, "
            "resources.gpus_per_worker or resources.cpus_per_worker, or set RAY_ADDRESS to a larger cluster."
        )
    most = _MAX_CPUS_PER_GPU_WORKER if gpus else int(max(node.get("CPU", 0) for node in nodes))
    options = (Allocation(least.workers, cpus, gpus) for cpus in range(resources.cpus_per_worker or most, 0, -1))
    return next(option for option in options if concurrency(option, nodes) >= at_once)


def jobs_at_once(resources: Resources, nodes: Nodes) -> int:
    """The most such jobs that the cluster can run."""
    return concurrency(_least(resources, nodes), nodes)


def _least(resources: Resources, nodes: Nodes) -> Allocation:
    gpus = resources.gpus_per_worker
    if gpus is None:
        gpus = float(any(node.get("GPU") for node in nodes))
    return Allocation(resources.workers, resources.cpus_per_worker or 1, gpus)


def concurrency(allocation: Allocation, nodes: Nodes) -> int:
    """How many such jobs the cluster runs at once."""
    workers = 0
    for node in nodes:
        by_gpu = node.get("GPU", 0) * math.floor(1 / allocation.gpus + 1e-9) if allocation.gpus else math.inf
        workers += int(min(node.get("CPU", 0) // allocation.cpus, by_gpu))
    return workers // allocation.workers
