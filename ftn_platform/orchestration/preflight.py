"""`ftn check`: trying each thing that a sweep needs from the process that will use it."""

import os
import socket
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import ray
import torch
from ray.exceptions import RayError
from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Resources, Sweep
from ftn_platform.errors import JobError
from ftn_platform.metrics.weights import Weights, share_weights, used_weights
from ftn_platform.model_sources import fetch_checkpoints
from ftn_platform.orchestration.cluster import connect, present_nodes
from ftn_platform.orchestration.trial import start_workers
from ftn_platform.recipe import resolve
from ftn_platform.training import Workers
from ftn_platform.workflow.job import End, Failed, Finished, WorkerLost


@dataclass(frozen=True)
class Finding:
    check: str
    place: str
    passed: bool
    detail: str


def check_cluster(sweep: Sweep) -> list[Finding]:
    """The workers are those of the sweep's largest job."""
    from ftn_platform.tracking.store import try_store

    pipelines = list(sweep.variants.values())
    root = storage.locate(pipelines[0].storage or storage.home())
    folder = root / "checks" / uuid.uuid4().hex

    def configuration() -> str:
        for pipeline in fetch_checkpoints(sweep).variants.values():
            resolve(pipeline)
        return f"{len(pipelines)} variant(s), and their images exist"

    def writing() -> str:
        storage.write_atomically(folder / "driver", b"ftn")
        if os.environ.get("RAY_ADDRESS"):
            share_weights(root)
        return str(root)

    checks = {"configuration": configuration, "storage": writing, "MLflow": try_store}
    findings = [_try(name, "driver", check) for name, check in checks.items()]
    resources = max((pipeline.resources for pipeline in pipelines), key=lambda each: each.workers)
    findings += _try_workers(resources, root, folder)
    with suppress(Exception):  # The findings say what is wrong with the storage.
        folder.fs.rm(folder.path, recursive=True)
    return findings


def _try_workers(resources: Resources, root: UPath, folder: UPath) -> list[Finding]:
    with connect([resources]) as cluster:
        allocation = cluster.allocate(resources, 1)
        group = ray.util.placement_group(allocation.bundles)
        if not group.wait(max(cluster.wait_seconds, 1)):
            return [Finding("workers", "driver", False, allocation.shortage(present_nodes()))]
        actors = start_workers(group, allocation, range(allocation.workers))
        try:
            address = ray.get(actors[0].address.remote())
            for rank, actor in enumerate(actors):
                actor.join.remote(rank, len(actors), *address)
                actor.submit.remote(partial(_on_worker, root, folder, used_weights()), allocation, root)
            events: list[object] = []
            while events.count(Finished()) < len(actors):
                events += chain.from_iterable(ray.get([actor.poll.remote(1) for actor in actors]))
                if failure := next((event for event in events if isinstance(event, Failed | WorkerLost)), None):
                    raise JobError(failure.reason)
        except (JobError, RayError) as error:
            return [Finding("workers", "driver", False, " ".join(str(error).split())[:500])]
    return sorted((event for event in events if isinstance(event, Finding)), key=lambda finding: finding.place)


def _on_worker(root: UPath, folder: UPath, needed: list[Weights], workers: Workers, emit: Any, _: object) -> End:
    def sharing() -> str:
        if not (folder / "driver").exists():
            raise JobError(f"{root} does not hold what the driver wrote. Set `storage` to a shared place.")
        storage.write_atomically(folder / str(workers.rank), (folder / "driver").read_bytes())
        return "read the driver's file, and wrote one"

    checks: dict[str, Callable[[], str]] = {
        "device": partial(_computing, workers),
        "collective": partial(_summing, workers),
        "storage": sharing,
        "weights": lambda: ", ".join(weights.name for weights in needed if weights.path()) or "none are needed",
    }
    place = f"worker {workers.rank} on {socket.gethostname()}"
    for name, check in checks.items():
        emit(_try(name, place, check))
    return Finished()


def _computing(workers: Workers) -> str:
    images, filters = torch.ones(2, 8, 16, 16, device=workers.device), torch.ones(8, 8, 3, 3, device=workers.device)
    if not torch.nn.functional.conv2d(images, filters).cpu().isclose(torch.tensor(72.0), rtol=1e-2).all():
        raise JobError("A convolution gave a wrong result.")
    return torch.cuda.get_device_name(workers.device) if workers.device.type == "cuda" else workers.device.type


def _summing(workers: Workers) -> str:
    if workers.count == 1:
        return "one worker needs none; set resources.workers=2 to try an all-reduce"
    values = torch.full((2**20,), workers.rank + 1.0, device=workers.device)
    torch.distributed.all_reduce(values)
    if not (values == sum(range(workers.count + 1))).all():
        raise JobError("The workers' sum is wrong.")
    return f"summed 4 MB over {workers.count} worker(s) with {torch.distributed.get_backend()}"


def _try(name: str, place: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, place, True, check())
    except Exception as error:  # Whatever it is, it is what the user wants to know.
        return Finding(name, place, False, " ".join(str(error).split()) or repr(error))
