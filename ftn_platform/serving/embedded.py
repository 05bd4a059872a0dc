"""Serving from a Ray of this process's own."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray import serve

from ftn_platform.errors import JobError
from ftn_platform.serving.access import is_loopback
from ftn_platform.serving.application import bind
from ftn_platform.serving.options import Options

_NAME = "ftn"
_QUIET = {"log_level": "ERROR", "enable_access_log": False}


@contextmanager
def running(options: Options, host: str, port: int) -> Iterator[None]:
    """One replica with all of this machine's cores, and a GPU if it has one. On leaving, it finishes its requests."""
    os.environ.setdefault("PYTHONWARNINGS", "ignore")  # Ray's processes warn about their own use of Ray.
    os.environ.setdefault("RAY_COLOR_PREFIX", "0")
    ray.init("local", logging_level=logging.CRITICAL, include_dashboard=False, object_store_memory=2**29)
    try:
        have = ray.cluster_resources()
        options = options.model_copy(update={"cpus": int(have["CPU"]), "gpus": min(have.get("GPU", 0), 1)})
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        serve.start(http_options={"host": host, "port": port}, logging_config=_QUIET)
        try:
            serve.run(bind(options, needs_token=not is_loopback(host)), name=_NAME, logging_config=_QUIET)
        except RuntimeError as error:
            raise JobError(f"The server did not start. {str(error).strip().splitlines()[-1]}") from None
        try:
            yield
        finally:
            serve.delete(_NAME)
    finally:
        ray.shutdown()
