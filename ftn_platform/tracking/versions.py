"""Finding and fetching registered versions."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from ftn_platform import storage
from ftn_platform.errors import DamagedError, UserError
from ftn_platform.tracking.store import connect, current_address, explaining_database, tracking_uri

DIAL = "artifacts/dial"
"""The saved model's folder among a version's files."""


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
            with explaining_database():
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
            folder = download_dial(artifacts_at(source), Path(scratch))
        try:
            yield folder
        except DamagedError:
            where = storage.redact(current_address(source))
            raise DamagedError(
                f"The files of {version.address}, in {where}, are missing or damaged. "
                "Run the `ftn sweep` or `ftn train` command that made it again, which restores them without training, "
                "or restore them from a copy."
            ) from None


def artifacts_at(stored: str) -> ArtifactRepository:
    """The files at an address that MLflow has stored."""
    return get_artifact_repository(current_address(stored), tracking_uri=tracking_uri())


def download_dial(files: ArtifactRepository, scratch: Path) -> Path:
    """Copies a version's saved model below `scratch`. Files that the version has lost are missing there too."""
    # Each kind of store has its own error for a missing folder, but all list it as empty.
    if files.list_artifacts(DIAL):
        files.download_artifacts(DIAL, str(scratch))
    return scratch / DIAL
