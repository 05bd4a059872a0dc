"""`ftn ui`"""

import logging
import os
import socket
from argparse import Namespace

from ftn_platform.errors import UserError
from ftn_platform.tracking import ui_command

log = logging.getLogger(__name__)


def run(arguments: Namespace) -> None:
    command = ui_command(arguments.port)
    try:
        socket.create_server(("127.0.0.1", arguments.port)).close()
    except OSError as error:
        raise UserError(f"Port {arguments.port} is not free ({error.strerror}). Choose one with --port.") from None
    log.info("The MLflow UI is starting at http://127.0.0.1:%d. Ctrl-C stops it.", arguments.port)
    # MLflow's background jobs serve features that we do not use, and take several processes.
    os.execve(command[0], command, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ})
