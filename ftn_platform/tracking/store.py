"""Which MLflow store to use: the one in `MLFLOW_TRACKING_URI`, else SQLite in the workspace."""

import os
import sys
from pathlib import Path

from mlflow import MlflowClient

from ftn_platform import storage
from ftn_platform.errors import UserError


def _database() -> Path:
    return storage.home() / "mlflow.db"


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{_database()}"


def is_server() -> bool:
    return tracking_uri().startswith(("http://", "https://", "databricks"))


def connect(create: bool = False) -> MlflowClient:
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return MlflowClient(tracking_uri())
    if not create:
        _require_database()
    # Processes that open a new database together crash in its migration.
    with storage.lock(storage.locate(_database())):
        client = MlflowClient(tracking_uri(), tracking_uri())
        client.search_registered_models(max_results=1)
    return client


def ui_command(port: int) -> list[str]:
    """The command that serves the MLflow UI for this store on the loopback address."""
    if is_server():
        raise UserError("MLFLOW_TRACKING_URI names a server, which has a UI of its own. Open it in a browser.")
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        _require_database()
    options = ["--backend-store-uri", tracking_uri(), "--no-serve-artifacts", "--workers", "1"]
    address = ["--host", "127.0.0.1", "--port", str(port), "--uvicorn-opts", "--log-level warning"]
    return [sys.executable, "-m", "mlflow", "server", *options, *address]


def _require_database() -> None:
    if not _database().exists():
        raise UserError(
            f"There are no runs in {storage.home()}. Run `ftn sweep quickstart`, "
            "or set FTN_HOME or MLFLOW_TRACKING_URI to where your runs are."
        )
