"""Which MLflow store to use: the one in `MLFLOW_TRACKING_URI`, else SQLite in the workspace."""

import logging
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy import URL, make_url

from ftn_platform import storage
from ftn_platform.errors import UserError
from ftn_platform.tracking.database import Database
from ftn_platform.tracking.failures import explaining, ignoring

# MLflow's own default keeps a command silent for four minutes when the server is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
# It logs the traceback of each database error that it also raises.
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)


def tracking_uri() -> str:
    own = URL.create("sqlite", database=str(storage.home() / "mlflow.db"))
    return os.environ.get("MLFLOW_TRACKING_URI") or own.render_as_string()


def is_server() -> bool:
    return tracking_uri().startswith(("http://", "https://", "databricks"))


def _database() -> Database | None:
    """The store's file, if it is SQLite."""
    if not tracking_uri().startswith("sqlite:///"):
        return None
    url = make_url(tracking_uri())
    return Database(Path(url.database).absolute()) if url.database and "uri" not in url.query else None


def connect(create: bool = False) -> MlflowClient:
    """A client of the store. With `create`, a SQLite file is made if need be, and must be whole and writable."""
    if not (database := _database()):
        try:
            return MlflowClient(tracking_uri())
        except MlflowException:
            raise UserError(
                f"MLflow cannot use MLFLOW_TRACKING_URI={storage.redact(tracking_uri())}. "
                "Give a server's or a database's address, such as sqlite:///mlflow.db, or unset it."
            ) from None
    if not create and not database.is_created():
        raise UserError(
            f"There are no runs in {database.path.parent}. Run `ftn sweep quickstart`, "
            "or set FTN_HOME or MLFLOW_TRACKING_URI to where your runs are."
        )
    if create:
        check_writable()
    writable = database.is_writable()
    # A newer MLflow migrates the file as it opens it, and two migrations at once would break it.
    with storage.lock(storage.locate(database.path)) if writable else nullcontext(), database.explaining():
        if create:
            if not database.is_created():
                database.create()
            database.check_pages()
        if writable and not os.environ.get("MLFLOW_TRACKING_URI"):
            database.update_addresses()
        return MlflowClient(tracking_uri(), tracking_uri())


def check_writable() -> None:
    """Refuses a read-only SQLite file."""
    if (database := _database()) and not database.is_writable():
        raise database.read_only()


def explaining_database() -> AbstractContextManager[None]:
    """Turns the errors of a damaged or read-only SQLite file into messages."""
    return database.explaining() if (database := _database()) else nullcontext()


def current_address(stored: str) -> str:
    """Where the artifact with this stored address is now, as the workspace may have moved."""
    return database.current_address(stored) if (database := _database()) else stored


def open_experiment(client: MlflowClient, name: str) -> str:
    """The id of the experiment, made if need be."""
    if not (experiment := client.get_experiment_by_name(name)):
        kind = {"mlflow.experimentKind": "custom_model_development"}
        with ignoring("RESOURCE_ALREADY_EXISTS"):
            client.create_experiment(name, None if is_server() else (storage.home() / "artifacts").as_uri(), kind)
        experiment = client.get_experiment_by_name(name)
    if not experiment or experiment.lifecycle_stage != "active":
        raise UserError(f"The experiment '{name}' was deleted. Restore it, or pass name=NAME.")
    return experiment.experiment_id


def try_store() -> str:
    """Makes a run with an artifact in the experiment `ftn-check`, and deletes the run. Nothing is retried."""
    client = connect(create=True)
    with explaining(tracking_uri()):
        run = client.create_run(open_experiment(client, "ftn-check")).info.run_id
    try:
        client.log_text(run, "ftn", "check.txt")
    finally:
        client.delete_run(run)
    return f"made a run with an artifact at {storage.redact(tracking_uri())}"


def ui_command(port: int) -> list[str]:
    """The command that serves the MLflow UI for this store on the loopback address."""
    if is_server():
        raise UserError("MLFLOW_TRACKING_URI names a server, which has a UI of its own. Open it in a browser.")
    connect()
    options = ["--backend-store-uri", tracking_uri(), "--no-serve-artifacts", "--workers", "1"]
    address = ["--host", "127.0.0.1", "--port", str(port), "--uvicorn-opts", "--log-level warning"]
    return [sys.executable, "-m", "mlflow", "server", *options, *address]
