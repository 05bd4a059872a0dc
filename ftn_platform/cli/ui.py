"""`ftn ui`"""

import logging
import os
from argparse import Namespace

from ftn_platform.cli.ports import check_free
from ftn_platform.tracking import latest_views, ui_command

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    command = ui_command(arguments.port)
    address = f"http://{check_free('127.0.0.1', arguments.port)}:{arguments.port}"
    log.info("The MLflow UI is starting at %s. Ctrl-C stops it.", address)
    for name, path in latest_views().items():
        log.info("Compare the latest sweep of %s:\n  %s%s", name, address, path)
    # MLflow's background jobs serve features that we do not use, and take several processes.
    os.execve(command[0], command, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ})
