"""The service as a Ray Serve application, for clusters."""

import logging
import time
from typing import Any

from ray import serve
from starlette.types import ASGIApp

from ftn_platform.allocator import keep_freed_memory
from ftn_platform.config import validate
from ftn_platform.errors import UserError
from ftn_platform.serving.options import Options, read_token, set_library_defaults

# Serve's own limits are higher than our queue's, so that probes and refusals never wait behind images.
_HEADROOM = 64
# Serve restarts a failed replica at once, so one that failed for want of its alias would keep a core busy.
_ALIAS_WAIT_SECONDS = 300


def build(args: dict[str, Any]) -> serve.Application:
    """The builder for a Serve config or a RayService. `args` are the fields of `Options`. It needs a token."""
    options = validate(Options, args)
    read_token(required=True)

    def start_replica() -> ASGIApp:
        set_library_defaults()
        from ftn_platform.serving.routes import create_app

        keep_freed_memory()
        log = logging.getLogger("ftn_platform")
        log.handlers, log.propagate = [logging.StreamHandler()], False
        log.setLevel(logging.INFO)
        deadline, warned = time.monotonic() + _ALIAS_WAIT_SECONDS, False
        while True:
            try:
                return create_app(options, read_token(required=True))
            except UserError as error:
                if "@" not in options.model or time.monotonic() > deadline:
                    raise
                if not warned:
                    log.warning("Waiting for %s. %s", options.model, error)
                warned = True
            time.sleep(options.poll_seconds)

    return serve.deployment(
        serve.ingress(start_replica)(),
        name="dial",
        num_replicas=options.replicas,
        ray_actor_options={"num_cpus": options.cpus, "num_gpus": options.gpus},
        max_ongoing_requests=options.max_queue + _HEADROOM,
        max_queued_requests=_HEADROOM,
        graceful_shutdown_wait_loop_s=0.5,
    ).bind()
