"""Classifying MLflow's errors, and turning them into messages."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import requests
from mlflow.exceptions import MlflowException

from ftn_platform import storage
from ftn_platform.errors import UserError
from ftn_platform.outages import is_full_disk


def is_transient(error: Exception) -> bool:
    """Whether the same request may succeed later. MLflow reports a lost connection as an internal error."""
    if isinstance(error, MlflowException):
        status = error.get_http_status_code()
    elif isinstance(error, requests.RequestException):
        status = 503 if error.response is None else error.response.status_code
    else:
        # Copying a folder keeps only the text of each file's error.
        return is_full_disk(error) or (isinstance(error, shutil.Error) and os.strerror(errno.ENOSPC) in str(error))
    return status >= 500 or status in (408, 429)


@contextmanager
def ignoring(code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != code:
            raise


@contextmanager
def explaining(address: str) -> Iterator[None]:
    """Turns a store that is unreachable or refuses into a message. MLflow's own would quote the whole address."""
    try:
        yield
    except MlflowException as error:
        where = f"MLflow at {storage.redact(address)}"
        if is_transient(error):
            raise UserError(f"{where} does not answer. Start it, or correct MLFLOW_TRACKING_URI.") from None
        raise UserError(
            f"{where} refused the request ({error.error_code}). "
            "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, and that user's permissions."
        ) from None
