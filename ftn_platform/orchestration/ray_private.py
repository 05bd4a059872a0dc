"""The private names of Ray that have no public equivalent. Tests try each, and Ray's version is bounded."""

from contextlib import suppress

import psutil
import ray
from ray._private.state import state
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client

_TIMEOUT_SECONDS = 30


def draining_nodes() -> set[str]:
    """The ids of the nodes with a pre-emption notice. A node gives itself one on SIGTERM."""
    return set(state.get_draining_nodes())


def autoscaler_state() -> tuple[int, list[dict[str, float]]]:
    """How many rounds the autoscaler has made, or 0 if there is none, and the bundles that it cannot provide."""
    reply = internal_kv_get_gcs_client().get_cluster_status(timeout_s=_TIMEOUT_SECONDS)
    last = GetClusterStatusReply.FromString(reply).autoscaling_state
    groups = last.infeasible_gang_resource_requests
    return last.autoscaler_state_version, [dict(each.resources_bundle) for group in groups for each in group.requests]


def shut_down() -> None:
    """`ray.shutdown`, which would wait a second for each process of a local Ray to heed a SIGTERM that it blocks."""
    node, ray._private.worker._global_node = ray._private.worker._global_node, None
    ray.shutdown()
    if node:
        agents = [child for _, own in node.live_processes() for child in psutil.Process(own.pid).children()]
        node.kill_all_processes(check_alive=False, allow_graceful=False)
        for agent in agents:  # They would take a minute to notice.
            with suppress(psutil.NoSuchProcess):
                agent.kill()
