"""Which MLflow store to use: the one in `MLFLOW_TRACKING_URI`, else SQLite in the workspace."""

import os
import sqlite3
import sys
from contextlib import AbstractContextManager, closing
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from ftn_platform import storage
from ftn_platform.errors import UserError
from ftn_platform.tracking.failures import ignoring

_ADDRESS_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)

# MLflow's own default keeps a command silent for four minutes when the server is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")


def _database() -> Path:
    return storage.home() / "mlflow.db"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_database()}"


def is_server() -> bool:
    return tracking_uri().startswith(("http://", "https://", "databricks"))


def artifacts_uri() -> str:
    return (storage.home() / "artifacts").as_uri()


def connect(create: bool = False) -> MlflowClient:
    if os.environ.get("MLFLOW_TRACKING_URI"):
        try:
            return MlflowClient(tracking_uri())
        except MlflowException:
            raise UserError(
                f"MLflow cannot use MLFLOW_TRACKING_URI={storage.redact(tracking_uri())}. "
                "Give a server's or a database's address, such as sqlite:///mlflow.db, or unset it."
            ) from None
    if not create and not _database().exists():
        raise UserError(
            f"There are no runs in {storage.home()}. Run `ftn sweep quickstart`, "
            "or set FTN_HOME or MLFLOW_TRACKING_URI to where your runs are."
        )
    # Processes that open a new database together crash in its migration.
    with storage.lock(storage.locate(_database())):
        client = MlflowClient(tracking_uri(), tracking_uri())
        client.search_registered_models(max_results=1)
        _follow_a_move()
    return client


def open_experiment(client: MlflowClient, name: str) -> str:
    """The id of the experiment, made if need be."""
    if not (experiment := client.get_experiment_by_name(name)):
        kind = {"mlflow.experimentKind": "custom_model_development"}
        with ignoring("RESOURCE_ALREADY_EXISTS"):
            client.create_experiment(name, None if is_server() else artifacts_uri(), kind)
        experiment = client.get_experiment_by_name(name)
    if not experiment or experiment.lifecycle_stage != "active":
        raise UserError(f"The experiment '{name}' was deleted. Restore it, or pass name=NAME.")
    return experiment.experiment_id


def taking_turns(what: str) -> AbstractContextManager[object]:
    """Makes the processes of this workspace look `what` up and create it one after the other."""
    return storage.lock(storage.locate(storage.home() / "locks" / storage.fingerprint(what)))


def _follow_a_move() -> None:
    """MLflow records artifacts by absolute address, and cannot change one. A moved workspace would lose them."""
    record, here = storage.home() / "artifacts.uri", artifacts_uri()
    before = record.read_text() if record.exists() else None
    if before == here:
        return
    if before:
        with closing(sqlite3.connect(_database())) as database, database:
            for table, column in _ADDRESS_COLUMNS:
                update = f"UPDATE {table} SET {column} = :here || substr({column}, length(:before) + 1)"
                database.execute(
                    f"{update} WHERE instr({column} || '/', :before || '/') = 1", {"before": before, "here": here}
                )
    storage.write_atomically(storage.locate(record), here.encode())


def ui_command(port: int) -> list[str]:
    """The command that serves the MLflow UI for this store on the loopback address."""
    if is_server():
        raise UserError("MLFLOW_TRACKING_URI names a server, which has a UI of its own. Open it in a browser.")
    connect()
    options = ["--backend-store-uri", tracking_uri(), "--no-serve-artifacts", "--workers", "1"]
    address = ["--host", "127.0.0.1", "--port", str(port), "--uvicorn-opts", "--log-level warning"]
    return [sys.executable, "-m", "mlflow", "server", *options, *address]
