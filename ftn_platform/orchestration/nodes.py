"""Joining a cluster, and looking at its nodes, which come and go."""

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray._private.state import state
from ray.exceptions import AuthenticationError

from ftn_platform.config import Resources
from ftn_platform.errors import UserError
from ftn_platform.orchestration.capacity import Allocation, Nodes, allocate

ON_HEAD = {"node:__internal_head__": 0.001}
"""The resources of an actor that only coordinates, and must outlive pre-empted nodes."""

_WAIT_SECONDS = 600

log = logging.getLogger(__name__)


@contextmanager
def joining() -> Iterator[float]:
    """Joins the cluster in `RAY_ADDRESS`, or starts one here. Yields how long missing nodes are worth waiting for."""
    address = os.environ.get("RAY_ADDRESS")
    if address and "://" in address:
        raise UserError(
            f"RAY_ADDRESS={address} is for remote clients, and a sweep must run on a node of its cluster. "
            "Set it to auto or HOST:6379 there, or start the command with `ray job submit --`."
        )
    given = os.environ.get("FTN_NODE_WAIT_SECONDS") or str(_WAIT_SECONDS)
    if not given.isdecimal():
        raise UserError(f"FTN_NODE_WAIT_SECONDS is '{given}'. Set it to a whole number, such as {_WAIT_SECONDS}.")
    embedded: dict[str, Any] = {} if address else {"include_dashboard": False, "object_store_memory": 2**29}
    log.info("Joining the Ray cluster" if address else "Starting Ray")
    # Ray's processes inherit this. A SIGTERM to all, as from Slurm, would end them before the jobs' checkpoints.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [] if address else [signal.SIGTERM])
    try:
        ray.init(address or "local", logging_level=logging.CRITICAL, log_to_driver=False, **embedded)
    except AuthenticationError:
        raise UserError("The Ray cluster refused this process. Set RAY_AUTH_TOKEN to its token.") from None
    except ConnectionError:
        raise UserError(f"No Ray cluster answers at RAY_ADDRESS={address}. Start it, or unset that.") from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        yield int(given) if address else 0
    finally:
        if not address:  # Ray would give each a second to heed SIGTERM.
            node = ray._private.worker.global_worker.node
            for end in (node.kill_log_monitor, node.kill_monitor, node.kill_dashboard):
                end(check_alive=False)
        ray.shutdown()


def draining_nodes() -> set[str]:
    """Those with a pre-emption notice. A node gives itself one on SIGTERM.

    Ray Train's public call for this is a barrier among a job's workers, which would slow every step.
    """
    return set(state.get_draining_nodes())


def present_nodes() -> Nodes:
    leaving = draining_nodes()
    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["NodeID"] not in leaving]


def await_room(resources: Resources, jobs: int, seconds: float, warn: Callable[[str], None]) -> Allocation:
    """What one of `jobs` jobs gets, once the cluster is large enough for one."""
    deadline, warned = time.monotonic() + seconds, False
    while True:
        try:
            return allocate(resources, present_nodes(), jobs)
        except UserError as error:
            if time.monotonic() >= deadline:
                raise
            if not warned:
                warn(f"Waiting up to {seconds:g} s for more nodes. {error}")
            warned = True
        time.sleep(1)
