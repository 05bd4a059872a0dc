"""`ftn serve`"""

import json
import logging
import sys
from argparse import Namespace

from ftn_platform.cli.ports import check_free
from ftn_platform.config import validate
from ftn_platform.serving.local_server import serve_until_stopped
from ftn_platform.serving.options import Limits, Options, is_loopback, read_token, set_library_defaults

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    limits = {name: value for name in Limits.model_fields if (value := getattr(arguments, name)) is not None}
    options = validate(Options, {"model": arguments.model, **limits})
    token = read_token(required=not is_loopback(arguments.host))
    host = check_free(arguments.host, arguments.port)
    url = f"http://{f'[{host}]' if ':' in host else host}:{arguments.port}"

    def announce() -> None:
        log.info("Serving %s at %s. Open it in a browser. Ctrl-C stops it.", options.model, url)
        if arguments.json:
            print(json.dumps({"model": options.model, "url": url}), file=sys.__stdout__, flush=True)

    set_library_defaults()
    from ftn_platform.serving.routes import create_app

    serve_until_stopped(create_app(options, token), host, arguments.port, announce)
