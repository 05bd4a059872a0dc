"""The private names of Ray that have no public equivalent. Tests try each, and Ray's version is bounded."""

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


def end_monitors() -> None:
    """Ends the helper processes of a local Ray. `ray.shutdown` would wait a second for each."""
    node = ray._private.worker.global_worker.node
    for end in (node.kill_log_monitor, node.kill_monitor, node.kill_dashboard):
        end(check_alive=False)
