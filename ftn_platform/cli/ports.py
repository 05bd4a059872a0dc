"""Checking the address that a server is about to listen on."""

import errno
import socket

from ftn_platform.errors import UserError


def check_free(host: str, port: int) -> str:
    """Returns `host` as a numeric address, or raises if it cannot be bound, before a slow start is wasted."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return probe.getsockname()[0]
    except OSError as error:
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            raise UserError(f"Port {port} is not free. Choose another with --port.") from None
        raise UserError(f"'{host}' is not an address of this machine. For all of them, give --host 0.0.0.0.") from None
