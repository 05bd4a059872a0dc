"""`ftn serve`"""

import json
import logging
import os
import signal
import sys
import threading
from argparse import Namespace
from contextlib import suppress
from importlib import import_module

from ftn_platform.cli.ports import check_free
from ftn_platform.config import validate
from ftn_platform.serving.access import is_loopback
from ftn_platform.serving.options import Limits, Options, read_token

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    limits = {name: value for name in Limits.model_fields if (value := getattr(arguments, name)) is not None}
    options = validate(Options, {"model": arguments.model, **limits})
    read_token(required=not is_loopback(arguments.host))
    host = check_free(arguments.host, arguments.port)

    from ftn_platform.serving.model import Model

    Model.load(options.model).warm()  # A mistake is reported before Ray starts.

    # On a shared cluster, Serve would replace other applications and listen on other machines.
    os.environ.pop("RAY_ADDRESS", None)
    import_module("ftn_platform.orchestration")  # Its settings keep Ray's own ports to the loopback address.
    from ftn_platform.serving.embedded import running

    log.info("Starting Ray Serve")
    with running(options, host, arguments.port), suppress(KeyboardInterrupt):
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.default_int_handler)
        url = f"http://{f'[{host}]' if ':' in host else host}:{arguments.port}"
        log.info("Serving %s at %s. Open it in a browser. Ctrl-C stops it.", options.model, url)
        if arguments.json:
            print(json.dumps({"model": options.model, "url": url}), file=sys.__stdout__, flush=True)
        threading.Event().wait()
