"""Connecting to Ray, and what to ask of it for a job."""

import logging
import math
import os
import signal
import socket
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import ray
from ray.exceptions import AuthenticationError

from ftn_platform.config import Resources
from ftn_platform.errors import UserError
from ftn_platform.orchestration.ray_private import autoscaler_state, draining_nodes, shut_down

Nodes = Sequence[Mapping[str, float]]
"""Each node's `CPU` and `GPU` counts."""

_WAIT_SECONDS = 600
_CONNECT_SECONDS = _AUTOSCALER_SECONDS = 30
# By default, the autoscaler makes a round every five seconds.
_ROUND_SECONDS = 6
# Decoding is all that a GPU worker needs cores for.
_MAX_CPUS_PER_GPU_WORKER = 8
# Ray adds about 70 characters to this folder for its sockets, whose paths can have 103.
_MAX_TEMPORARY_PATH = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Allocation:
    workers: int
    cpus: int
    """Per worker, like `gpus`."""
    gpus: float
    threads: int | None = None
    """Unset, `OMP_NUM_THREADS` on the worker, which Ray sets to `cpus` unless the user has set it."""

    @property
    def bundles(self) -> list[dict[str, float]]:
        return [{"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {}) for _ in range(self.workers)]

    def __str__(self) -> str:
        return f"{self.workers} worker(s), each with {self.cpus} CPU and {self.gpus:g} GPU on one node"

    def shortage(self, nodes: Nodes) -> str:
        cpus, gpus = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
        return (
            f"A job needs {self}, but the cluster has {cpus:g} CPU and {gpus:g} GPU on {len(nodes)} node(s). Lower "
            "resources.workers, resources.gpus_per_worker or resources.cpus_per_worker, or use a larger cluster."
        )


@dataclass(frozen=True)
class Cluster:
    is_local: bool
    """Whether this command started it, on this machine."""
    nodes: Nodes
    """Those that it had at the start. An autoscaler may add more."""
    wait_seconds: float
    """How long a job waits for nodes that are missing."""
    has_gpus: bool = False
    """Now, or once it has grown."""

    def allocate(self, resources: Resources, jobs: int) -> Allocation:
        """What one of `jobs` jobs asks for. As many run at once as can, and they share the spare cores."""
        least = self._least(resources)
        at_once = min(concurrency(least, self.nodes), jobs)
        if self.is_local and not at_once:
            raise UserError(least.shortage(self.nodes))
        if resources.cpus_per_worker or not at_once or (self.is_local and os.environ.get("OMP_NUM_THREADS")):
            return least
        most = _MAX_CPUS_PER_GPU_WORKER if least.gpus else int(max(node.get("CPU", 0) for node in self.nodes))
        options = (replace(least, cpus=cpus) for cpus in range(most, 0, -1))
        share = next(option for option in options if concurrency(option, self.nodes) >= at_once)
        # Tune reuses a process only for an equal request. Here no other program needs Ray to reserve the share.
        return replace(least, threads=share.cpus) if self.is_local else share

    def _least(self, resources: Resources) -> Allocation:
        gpus = float(self.has_gpus) if resources.gpus_per_worker is None else resources.gpus_per_worker
        cpus = resources.cpus_per_worker
        if not cpus and self.is_local and (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
            cpus = min(int(threads), int(self.nodes[0]["CPU"]) // resources.workers)
        return Allocation(resources.workers, cpus or 1, gpus)


def concurrency(allocation: Allocation, nodes: Nodes) -> int:
    """How many such jobs `nodes` run at once."""
    workers = 0
    for node in nodes:
        by_gpu = node.get("GPU", 0) * math.floor(1 / allocation.gpus + 1e-9) if allocation.gpus else math.inf
        workers += int(min(node.get("CPU", 0) // allocation.cpus, by_gpu))
    return workers // allocation.workers


def present_nodes() -> Nodes:
    leaving = draining_nodes()
    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["NodeID"] not in leaving]


@contextmanager
def connect(requests: Collection[Resources] = ()) -> Iterator[Cluster]:
    """Joins the cluster in `RAY_ADDRESS`, or starts one on this machine, for jobs with these `requests`."""
    address = os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise UserError(
            f"RAY_ADDRESS={address} is for remote clients, and a sweep must run on a node of its cluster. "
            "Set it to auto or HOST:6379 there, or start the command with `ray job submit --`."
        )
    wait = os.environ.get("FTN_NODE_WAIT_SECONDS") or str(_WAIT_SECONDS)
    if not wait.isdecimal():
        raise UserError(f"FTN_NODE_WAIT_SECONDS is '{wait}'. Set it to a whole number, such as {_WAIT_SECONDS}.")
    log.info("Joining the Ray cluster" if address else "Starting Ray")
    _join(address) if address else _start()
    try:
        nodes = present_nodes()
        has_gpus = any(node.get("GPU") for node in nodes)
        if address and not has_gpus and any(resources.gpus_per_worker is None for resources in requests):
            # A head with no CPUs to offer is waiting for workers, which usually have GPUs.
            has_gpus = not any(node.get("CPU") for node in nodes) or _can_add_gpu()
            if not has_gpus:
                log.warning("The cluster has no GPU and no autoscaler offers one, so the jobs run on CPUs.")
        yield Cluster(not address, nodes, int(wait), has_gpus)
    finally:
        shut_down()


def _can_add_gpu() -> bool:
    """Ray does not say which nodes its autoscaler has to offer, so this asks for a GPU and awaits the answer."""
    first, start = autoscaler_state()[0], time.monotonic()
    group = ray.util.placement_group([{"GPU": 1}])
    try:
        while (waited := time.monotonic() - start) < _AUTOSCALER_SECONDS:
            rounds, infeasible = autoscaler_state()
            if {"GPU": 1} in infeasible or (not rounds and waited > _ROUND_SECONDS):
                break
            if rounds > first + 1:  # The round that was under way may not have seen the request.
                return True
            time.sleep(0.2)
        return False
    finally:
        ray.util.remove_placement_group(group)


def _join(address: str) -> None:
    host, _, port = address.rpartition(":")
    try:
        if port.isdecimal():  # Ray would go on trying for a quarter of an hour.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
    except AuthenticationError:
        raise UserError("The Ray cluster refused this process. Set RAY_AUTH_TOKEN to its token.") from None
    except OSError:
        raise UserError(f"No Ray cluster answers at RAY_ADDRESS={address}. Start it, or unset that.") from None


def _start() -> None:
    if len(os.fsencode(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir())) > _MAX_TEMPORARY_PATH:
        os.environ["RAY_TMPDIR"] = "/tmp"
    # Ray's processes inherit this. A SIGTERM to all, as from Slurm, would end them before the jobs' checkpoints.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        ray.init(
            "local",
            logging_level=logging.CRITICAL,
            log_to_driver=False,
            include_dashboard=False,
            object_store_memory=2**29,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
