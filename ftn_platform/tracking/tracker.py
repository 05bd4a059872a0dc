"""The workflow's tracker, on MLflow."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cache, wraps
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Concatenate, ParamSpec, TypeVar

from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.utils.git_utils import get_git_commit
from upath import UPath

from ftn_platform import storage
from ftn_platform.outages import Outage
from ftn_platform.tracking.failures import explaining, is_transient
from ftn_platform.tracking.registry import register
from ftn_platform.tracking.store import connect, explaining_database, open_experiment, tracking_uri
from ftn_platform.version import PACKAGE, code_version

# A transaction costs as much as some tens of points, so fast steps share one.
_BATCH_SECONDS = 2

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _retried(
    method: Callable[Concatenate["MlflowTracker", Arguments], Result],
) -> Callable[Concatenate["MlflowTracker", Arguments], Result]:
    """Retries `method` through an outage, so it must be idempotent."""

    @wraps(method)
    def retried(self: "MlflowTracker", /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        def attempt() -> Result:
            with explaining_database():
                return method(self, *arguments, **options)

        return self._outage.retry(attempt, is_transient)

    return retried


class MlflowTracker:
    """Keeps runs in the experiment, and versions in the registered model, called `name`.

    The store must answer at the start. After that, each call waits for it to come back.
    Metrics that follow each other closely are sent together: with a later `log`, or before the run's next artifact
    or status, so a checkpoint or a finished run is never ahead of its curves.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._outage = Outage("MLflow does not answer, or its disk is full")
        self._unsent: dict[str, list[Metric]] = {}
        self._sent_at: dict[str, float] = {}
        self._client = connect(create=True)
        with explaining(tracking_uri()):
            self._experiment = open_experiment(self._client, name)

    @_retried
    def open(self, key: str, name: str, parent: str | None = None) -> tuple[str, bool]:
        """The id of the run with this `key`, made if need be, and whether it has finished."""
        with _creation_lock(key):
            if not (run := self._find(key)):
                tags = {"ftn.key": key, **_code_tags()} | ({"mlflow.parentRunId": parent} if parent else {})
                own = self._client.create_run(self._experiment, tags=tags, run_name=name)
                run = self._find(key) or own
                if run.info.run_id != own.info.run_id:  # Another machine was first.
                    self._client.delete_run(own.info.run_id)
        return run.info.run_id, run.info.status == "FINISHED"

    @_retried
    def describe(self, run: str, parameters: Mapping[str, str], tags: Mapping[str, str]) -> None:
        # MLflow refuses to change a parameter, and a run may resume with other resources.
        logged = self._client.get_run(run).data.params if parameters else {}
        new = [Param(key, value) for key, value in parameters.items() if key not in logged]
        self._client.log_batch(run, params=new, tags=[RunTag(key, value) for key, value in tags.items()])

    def log(self, run: str, steps: Mapping[int, Mapping[str, float]]) -> None:
        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, step) for step, row in steps.items() for name, value in row.items()]
        self._unsent.setdefault(run, []).extend(metrics)
        if time.monotonic() - self._sent_at.get(run, -math.inf) >= _BATCH_SECONDS:
            self._send_metrics(run)
            self._sent_at[run] = time.monotonic()

    @_retried
    def attach(self, run: str, name: str, content: bytes) -> None:
        self._send_metrics(run)
        target = PurePosixPath(name)
        with TemporaryDirectory() as folder:
            Path(folder, target.name).write_bytes(content)
            inside = target.parent.as_posix() if target.parent.name else None
            self._client.log_artifact(run, str(Path(folder, target.name)), inside)

    @_retried
    def set_status(self, run: str, status: str) -> None:
        """`status` is RUNNING, FINISHED, FAILED or KILLED."""
        self._send_metrics(run)
        self._sent_at.pop(run, None)
        if status == "RUNNING":
            self._client.update_run(run, status)
        else:
            self._client.set_terminated(run, status)

    @_retried
    def register(self, run: str, key: str, folder: UPath, description: str, tags: Mapping[str, str]) -> str:
        """The address of the one version with this `key`, made from the saved model in `folder` if need be."""
        with _creation_lock(key):
            return register(self._client, self._name, run, key, folder, description, tags)

    def _send_metrics(self, run: str) -> None:
        # MLflow ignores a point that it has already, so a retry adds none twice.
        if metrics := self._unsent.pop(run, None):
            self._log_batch(run, metrics)

    @_retried
    def _log_batch(self, run: str, metrics: list[Metric]) -> None:
        self._client.log_batch(run, metrics)

    def _find(self, key: str) -> Run | None:
        # Keys are hexadecimal fingerprints, so they need no quoting.
        runs = self._client.search_runs([self._experiment], f"tags.`ftn.key` = '{key}'")
        return min(runs, key=lambda run: (run.info.start_time, run.info.run_id), default=None)


def _creation_lock(key: str) -> AbstractContextManager[object]:
    """Stops two processes of this workspace from both finding nothing under `key`, and both creating it."""
    return storage.lock(storage.locate(storage.home() / "locks" / storage.fingerprint(key)))


@cache
def _code_tags() -> dict[str, str]:
    tags = {"ftn.release": version("ftn-platform"), "ftn.code_version": code_version(), "mlflow.source.name": "ftn"}
    if (PACKAGE.parent / ".git").exists() and (commit := get_git_commit(str(PACKAGE.parent))):
        tags["mlflow.source.git.commit"] = commit
    return tags
