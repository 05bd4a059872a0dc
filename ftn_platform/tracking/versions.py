"""Finding and fetching registered versions."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException

from ftn_platform import storage
from ftn_platform.errors import UserError
from ftn_platform.tracking.store import connect, tracking_uri


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    tags: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def address(self) -> str:
        return f"models:/{self.name}/{self.number}"


@contextmanager
def looking_up(what: str) -> Iterator[None]:
    """Turns a registry that lacks `what`, or does not answer, into a message."""
    with storage.reaching(tracking_uri()):
        try:
            yield
        except MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            raise UserError(f"The registry has no {what}. `ftn ui` lists what it has.") from None


def find_version(address: str) -> Version:
    """What `models:/NAME/VERSION` or `models:/NAME@ALIAS` names at this moment."""
    parts = re.fullmatch(r"models:/([^/@]+)(?:/([0-9]{1,9})|@([\w-]+))", address)
    if not parts:
        raise UserError(f"'{address}' is not a model address. Write models:/NAME/VERSION or models:/NAME@ALIAS.")
    name, number, alias = parts.groups()
    with looking_up(f"{address}, which `ftn promote` makes" if alias == "champion" else address):
        client = connect()
        found = client.get_model_version(name, number) if number else client.get_model_version_by_alias(name, alias)
    return Version(name, int(found.version), found.tags)


@contextmanager
def download_model(address: str) -> Iterator[Path]:
    """The saved model at `models:/NAME/VERSION` or `models:/NAME@ALIAS`. None of the version's code runs."""
    version = find_version(address)
    with TemporaryDirectory() as scratch:
        with looking_up(f"files for {address}"):
            source = connect().get_model_version_download_uri(version.name, str(version.number))
            folder = download_artifacts(f"{source}/artifacts/dial", dst_path=scratch, tracking_uri=tracking_uri())
        yield Path(folder)
