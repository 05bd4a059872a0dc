"""The private names of Ray that have no public equivalent. Tests try each, and Ray's version is bounded."""

import ray
from ray._private.state import state

# Stands for a group of nodes that the autoscaler may grow without limit.
_UNLIMITED = 128


def draining_nodes() -> set[str]:
    """The ids of the nodes with a pre-emption notice. A node gives itself one on SIGTERM."""
    return set(state.get_draining_nodes())


def autoscaler_nodes() -> list[dict[str, float]]:
    """The resources of every node that the autoscaler may start. Empty if the cluster has none."""
    config = state.get_cluster_config()
    return [
        dict(group.resources)
        for group in (config.node_group_configs if config else ())
        for _ in range(group.max_count if 0 <= group.max_count < _UNLIMITED else _UNLIMITED)
    ]


def end_monitors() -> None:
    """Ends the helper processes of a local Ray. `ray.shutdown` would wait a second for each."""
    node = ray._private.worker.global_worker.node
    for end in (node.kill_log_monitor, node.kill_monitor, node.kill_dashboard):
        end(check_alive=False)
