"""MLflow: runs, the model registry and the UI."""

import os

# MLflow reads these when it is imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

from ftn_platform.tracking.champion import AliasChange, ChampionAlias
from ftn_platform.tracking.reports import fetch_report, is_logged_report
from ftn_platform.tracking.store import tracking_uri, ui_command
from ftn_platform.tracking.tracker import MlflowTracker
from ftn_platform.tracking.versions import Version, download_model, find_version
from ftn_platform.tracking.views import latest_views, save_view

__all__ = [
    "AliasChange",
    "ChampionAlias",
    "MlflowTracker",
    "Version",
    "download_model",
    "fetch_report",
    "find_version",
    "is_logged_report",
    "latest_views",
    "save_view",
    "tracking_uri",
    "ui_command",
]
