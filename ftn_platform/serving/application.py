"""The Ray Serve application."""

import logging
import os
from typing import Any

import ray
from ray import serve
from starlette.types import ASGIApp

from ftn_platform.allocator import keep_freed_memory
from ftn_platform.config import validate
from ftn_platform.serving.access import is_loopback
from ftn_platform.serving.options import Options, read_token

# Serve's own bounds lie beyond our queue's, so that probes and refusals never wait behind images.
_HEADROOM = 64
_REPLICA_ENVIRONMENT = {
    "OMP_WAIT_POLICY": "PASSIVE",  # Idle threads would spin on the cores that the proxy needs.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # The alias is looked up again soon anyway.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def build(args: dict[str, Any]) -> serve.Application:
    """The builder for a Serve config or a RayService. `args` are the fields of `Options`. It needs a token."""
    return bind(validate(Options, args), needs_token=True)


def bind(options: Options, needs_token: bool) -> serve.Application:
    read_token(needs_token)

    def start_replica() -> ASGIApp:
        os.environ.update(_REPLICA_ENVIRONMENT | dict(os.environ))  # Libraries read these when they are imported.
        from ftn_platform.serving.routes import create_app

        keep_freed_memory()
        _stay_on_loopback()
        log = logging.getLogger("ftn_platform")
        log.handlers, log.propagate = [logging.StreamHandler()], False
        log.setLevel(logging.INFO)
        return create_app(options, read_token(needs_token))

    return serve.deployment(
        serve.ingress(start_replica)(),
        name="dial",
        num_replicas=options.replicas,
        ray_actor_options={"num_cpus": options.cpus, "num_gpus": options.gpus},
        max_ongoing_requests=options.max_queue + _HEADROOM,
        max_queued_requests=_HEADROOM,
        graceful_shutdown_wait_loop_s=0.5,
    ).bind()


def _stay_on_loopback() -> None:
    """Serve opens a replica's gRPC port on every interface, even in a loopback Ray, and has no setting for it."""
    from ray.serve._private import replica

    if is_loopback(ray.util.get_node_ip_address()):
        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, address: add_port(server, "127.0.0.1:0")
