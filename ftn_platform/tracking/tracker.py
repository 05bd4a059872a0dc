"""The workflow's tracker, on MLflow."""

import time
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.utils.git_utils import get_git_commit
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import UserError
from ftn_platform.tracking.registry import register
from ftn_platform.tracking.store import artifacts_uri, connect, is_server
from ftn_platform.version import PACKAGE, code_version


class MlflowTracker:
    """Keeps runs in the experiment, and versions in the registered model, called `name`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._client = connect(create=True)
        self._experiment = self._open_experiment().experiment_id

    def open(self, key: str, name: str, parent: str | None = None) -> tuple[str, bool]:
        if run := self._find(key):
            return run.info.run_id, run.info.status == "FINISHED"
        tags = {"ftn.key": key, **_code_tags()} | ({"mlflow.parentRunId": parent} if parent else {})
        return self._client.create_run(self._experiment, tags=tags, run_name=name).info.run_id, False

    def describe(self, run: str, parameters: Mapping[str, str], tags: Mapping[str, str]) -> None:
        # MLflow refuses to change a parameter, and a run may resume with other resources.
        logged = self._client.get_run(run).data.params
        new = [Param(key, value) for key, value in parameters.items() if key not in logged]
        self._client.log_batch(run, params=new, tags=[RunTag(key, value) for key, value in tags.items()])

    def log(self, run: str, steps: Mapping[int, Mapping[str, float]]) -> None:
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, step) for step, row in steps.items() for name, value in row.items()]
        self._client.log_batch(run, metrics)

    def attach(self, run: str, name: str, content: bytes) -> None:
        target = PurePosixPath(name)
        with TemporaryDirectory() as folder:
            Path(folder, target.name).write_bytes(content)
            inside = target.parent.as_posix() if target.parent.name else None
            self._client.log_artifact(run, str(Path(folder, target.name)), inside)

    def set_status(self, run: str, status: str) -> None:
        if status == "RUNNING":
            self._client.update_run(run, status)
        else:
            self._client.set_terminated(run, status)

    def register(self, run: str, key: str, folder: UPath, description: str, tags: Mapping[str, str]) -> str:
        return register(self._client, self._name, run, key, folder, description, tags)

    def _find(self, key: str) -> Run | None:
        # Keys are hexadecimal fingerprints, so they need no quoting.
        runs = self._client.search_runs([self._experiment], f"tags.`ftn.key` = '{key}'", max_results=1)
        return runs[0] if runs else None

    def _open_experiment(self) -> Experiment:
        with storage.lock(storage.locate(storage.home() / "mlflow.db")):
            if experiment := self._client.get_experiment_by_name(self._name):
                if experiment.lifecycle_stage != "active":
                    raise UserError(f"The experiment '{self._name}' was deleted. Restore it, or pass name=NAME.")
                return experiment
            artifacts = None if is_server() else artifacts_uri()
            kind = {"mlflow.experimentKind": "custom_model_development"}  # Opens the UI on runs, not traces.
            return self._client.get_experiment(self._client.create_experiment(self._name, artifacts, kind))


def _code_tags() -> dict[str, str]:
    tags = {"ftn.release": version("ftn-platform"), "ftn.code_version": code_version(), "mlflow.source.name": "ftn"}
    if (PACKAGE.parent / ".git").exists() and (commit := get_git_commit(str(PACKAGE.parent))):
        tags["mlflow.source.git.commit"] = commit
    return tags
