"""Finding and fetching registered versions."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException

from ftn_platform.errors import UserError
from ftn_platform.tracking.store import connect, tracking_uri


@contextmanager
def download_model(address: str) -> Iterator[Path]:
    """The saved model at `models:/NAME/VERSION` or `models:/NAME@ALIAS`. None of the version's code runs."""
    parts = re.fullmatch(r"models:/([^/@]+)(?:/([0-9]+)|@([\w-]+))", address)
    if not parts:
        raise UserError(f"'{address}' is not a model address. Write models:/NAME/VERSION or models:/NAME@ALIAS.")
    name, number, alias = parts.groups()
    client = connect()
    try:
        number = number or client.get_model_version_by_alias(name, alias).version
        source = client.get_model_version_download_uri(name, number)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        raise UserError(f"The registry has no {address}. `ftn ui` lists what it has.") from None
    with TemporaryDirectory() as scratch:
        yield Path(download_artifacts(f"{source}/artifacts/dial", dst_path=scratch, tracking_uri=tracking_uri()))
