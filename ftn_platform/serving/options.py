"""A server's settings, from its arguments and the environment."""

import ipaddress
import os
import re

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ftn_platform.config import Settings
from ftn_platform.errors import UserError

TOKEN_VARIABLE = "FTN_SERVE_TOKEN"
_NEW_TOKEN = f"export {TOKEN_VARIABLE}=$(openssl rand -hex 24)"
_LIBRARY_DEFAULTS = {
    "OMP_WAIT_POLICY": "PASSIVE",  # Idle threads would spin on the cores that HTTP handling needs.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # The alias is looked up again soon anyway.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


class Limits(Settings):
    max_megabytes: PositiveFloat = 50
    """Of a request's body."""
    max_megapixels: PositiveFloat = 25
    """Of an output, and of an α-map."""
    max_queue: PositiveInt = 16
    """Requests that a replica holds at once, the running one included."""


class Options(Limits):
    model: str = Field(min_length=1)
    """A saved folder or a registry address. An alias is followed."""
    replicas: PositiveInt = 1
    cpus: PositiveInt = 1
    """Cores, and so threads, for each replica."""
    gpus: NonNegativeFloat = Field(0, le=1)
    """For each replica."""
    poll_seconds: PositiveFloat = 2
    """Time between lookups of the alias."""


def set_library_defaults() -> None:
    """Sets variables that the user has not. Call it before importing torch and MLflow, which read them then."""
    os.environ.update(_LIBRARY_DEFAULTS | dict(os.environ))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_token(required: bool) -> str | None:
    """The bearer token, if set. It is a variable and not an option, since Ray shows an application's arguments."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and required:
        raise UserError(f"A server that other machines can reach needs a token. Set one: {_NEW_TOKEN}")
    if token and not re.fullmatch(r"[!-~]{16,}", token):
        raise UserError(f"{TOKEN_VARIABLE} must be 16 or more ASCII characters with no spaces. Try: {_NEW_TOKEN}")
    return token or None
