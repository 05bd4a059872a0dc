"""Trying what a sweep needs, each thing from where the sweep will use it."""

import logging
import os
import socket
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory

import torch
from ray import train
from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Resources, Sweep
from ftn_platform.errors import JobError
from ftn_platform.metrics.weights import Weights, share_weights, used_weights
from ftn_platform.orchestration.capacity import Allocation
from ftn_platform.orchestration.nodes import await_room, joining
from ftn_platform.orchestration.trial import cause, run_workers
from ftn_platform.orchestration.worker import settle
from ftn_platform.training import Workers
from ftn_platform.workflow import resolve

log = logging.getLogger(__name__)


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
        for pipeline in pipelines:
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
    with joining() as node_wait, TemporaryDirectory(prefix="ftn-ray-", ignore_cleanup_errors=True) as scratch:
        allocation = await_room(resources, 1, node_wait, log.warning)
        try:
            return run_workers(partial(_on_worker, allocation, root, folder, used_weights()), allocation, scratch)
        except train.TrainingFailedError as error:
            return [Finding("workers", "driver", False, " ".join(cause(error).split())[:500])]


def _on_worker(allocation: Allocation, root: UPath, folder: UPath, needed: list[Weights]) -> list[Finding]:
    workers = settle(allocation, root)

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
    own = [_try(name, place, check) for name, check in checks.items()]
    return [finding for findings in workers.map(lambda _: own, range(workers.count)) for finding in findings]


def _computing(workers: Workers) -> str:
    images, filters = torch.ones(2, 8, 16, 16, device=workers.device), torch.ones(8, 8, 3, 3, device=workers.device)
    if not torch.nn.functional.conv2d(images, filters).cpu().isclose(torch.tensor(72.0), rtol=1e-2).all():
        raise JobError("A convolution gave a wrong result.")
    return torch.cuda.get_device_name(workers.device) if workers.device.type == "cuda" else workers.device.type


def _summing(workers: Workers) -> str:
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
