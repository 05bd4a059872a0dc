"""The executor on Ray: each job that the scheduler hands out becomes a Tune trial, which Ray queues and places."""

import io
import logging
import os
import re
import time
from collections import deque
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import cloudpickle, tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.search import Searcher

from ftn_platform.config import flatten
from ftn_platform.metrics.weights import share_weights
from ftn_platform.orchestration.cluster import Cluster, concurrency, present_nodes
from ftn_platform.orchestration.ray_private import draining_nodes
from ftn_platform.orchestration.trial import Actor, Trial
from ftn_platform.training import Checkpointed, Progress, deferring_signals
from ftn_platform.workflow.events import End, Event, Failed, WorkerLost
from ftn_platform.workflow.job import OUT_OF_MEMORY
from ftn_platform.workflow.plan import Job
from ftn_platform.workflow.scheduler import Scheduler

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow has the metrics.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would turn Ctrl-C into a normal return.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # Jobs resume from `storage`, and never from Tune's own state.
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "86400",
}
# Each queued job holds a lease, and so an open file.
_MAX_QUEUED = 128
_NODE_POLL_SECONDS = 1
_CHECKPOINT_WAIT_SECONDS = 60

log = logging.getLogger(__name__)


def run_trials(cluster: Cluster, scheduler: Scheduler) -> tune.ResultGrid:
    """Runs until every job has ended. On Ctrl-C or SIGTERM, the running jobs first write checkpoints."""
    plan = scheduler.plan
    if not cluster.is_local:
        share_weights(plan.root)
    fit = max(concurrency(cluster.allocate(job.pipeline.resources, len(plan.jobs)), cluster.nodes) for job in plan.jobs)
    # An autoscaler grows the cluster by the jobs that are queued.
    queued = min(fit, _MAX_QUEUED) if cluster.is_local else _MAX_QUEUED
    os.environ.update(_TUNE_ENVIRONMENT, TUNE_MAX_PENDING_TRIALS_PG=str(queued))
    with (
        TemporaryDirectory(prefix="ftn-tune-", ignore_cleanup_errors=True) as scratch,
        deferring_signals(True) as signals,
    ):
        driver = _Driver(cluster, scheduler, signals)
        tuner = tune.Tuner(
            Trial,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(driver),
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["name"],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=plan.key,
                storage_path=scratch,
                verbose=0,
                callbacks=[driver],
                stop=_Stopper(driver),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        with redirect_stdout(io.StringIO()):  # Tune prints at any verbosity, and we show the progress ourselves.
            return tuner.fit()


class _Driver(tune.Callback):
    """Passes jobs from the scheduler to Tune, and their events back."""

    def __init__(self, cluster: Cluster, scheduler: Scheduler, signals: list[int]) -> None:
        self._cluster, self._scheduler, self._signals = cluster, scheduler, signals
        self._jobs: dict[str, Job] = {}
        """Those that are queued or running, by trial id."""
        self._events = deque[tuple[Job, Event]]()
        self._actors: dict[str, Actor] = {}
        self._training: set[str] = set()
        """The trials that have steps left, and so could write a checkpoint."""
        self._splits: dict[int, ray.ObjectRef] = {}
        self._draining: set[str] = set()
        self._next_poll = 0.0
        self._short_since: float | None = None
        self._unsaved: set[str] = set()
        self._stop_deadline: float | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Tune pickles its callbacks, in case it is asked to restore them."""
        return tune.Callback, ()

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        job = None if self._signals else self._scheduler.next_job()
        if job is None:
            return Searcher.FINISHED if self._signals or self._scheduler.is_finished else None
        self._jobs[trial_id] = job
        if id(job.splits) not in self._splits:
            self._splits[id(job.splits)] = ray.put(job.splits)
        return flatten(job.pipeline.model_dump(mode="json")) | {
            "name": job.name,
            "job": cloudpickle.dumps(job.with_splits(self._splits[id(job.splits)])),
            "allocation": self._cluster.allocate(job.pipeline.resources, self._scheduler.peers(job)),
        }

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        events, actor = result.pop("events"), result.pop("actor")
        if not (job := self._jobs.get(key := trial.trial_id)):
            return
        self._actors[key] = actor
        if not self._scheduler.holds_lease(job):
            actor.cancel.remote()
        for event in events:
            if isinstance(event, Progress | Checkpointed):
                is_saved = isinstance(event, Checkpointed)
                (self._training.discard if is_saved and event.step == job.steps else self._training.add)(key)
                self._unsaved -= {key} if is_saved else set()
            elif isinstance(event, End):
                self._forget(key)
            self._events.append((job, event))

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        if job := self._jobs.get(trial.trial_id):
            self._forget(trial.trial_id)
            self._events.append((job, _explain(Path(trial.error_file).read_text())))

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        while self._events:  # Tune would wrap an error that is raised in the other callbacks.
            self._scheduler.handle(*self._events.popleft())
        if self._signals and self._stop_deadline is None:
            self._stop_deadline, self._unsaved = time.monotonic() + _CHECKPOINT_WAIT_SECONDS, set(self._training)
            self._request_checkpoints("Stopping once the running jobs have written checkpoints. Ctrl-C stops at once.")
        if not self._cluster.is_local and time.monotonic() >= self._next_poll:
            self._next_poll = time.monotonic() + _NODE_POLL_SECONDS
            before, self._draining = self._draining, draining_nodes()
            if self._draining - before:  # Nodes tend to be reclaimed together, and a checkpoint costs little.
                self._request_checkpoints("A node is about to go, so the running jobs write checkpoints.")
            self._check_room([trial for trial in trials if trial.trial_id in self._jobs])

    def should_stop(self) -> bool:
        if self._stop_deadline is None:
            return self._scheduler.is_finished
        return not self._unsaved or time.monotonic() > self._stop_deadline

    def _forget(self, key: str) -> None:
        del self._jobs[key]
        self._actors.pop(key, None)
        self._training.discard(key)
        self._unsaved.discard(key)

    def _request_checkpoints(self, message: str) -> None:
        if self._training:
            log.warning(message)
        for key in self._training:
            self._actors[key].request_checkpoint.remote()

    def _check_room(self, trials: list[TuneTrial]) -> None:
        """Ray would wait forever for nodes that never come."""
        nodes, requests = present_nodes(), [trial.config["allocation"] for trial in trials]
        if self._actors or not requests or any(concurrency(request, nodes) for request in requests):
            self._short_since = None
        elif self._short_since is None:
            self._short_since = time.monotonic()
            log.warning("Waiting up to %g s for more nodes, to hold %s.", self._cluster.wait_seconds, requests[0])
        elif time.monotonic() - self._short_since > self._cluster.wait_seconds:
            self._scheduler.give_up(requests[0].shortage(nodes))


def _explain(report: str) -> Failed | WorkerLost:
    """From Tune's report of a trial that died: a heading, and then Ray's message or a traceback."""
    if "running low on memory" in report:
        return Failed(f"{OUT_OF_MEMORY} Ray ended a worker, as its node was running low on memory.")
    raised = re.findall(r"^[\w.]+Error: (.+)", report, re.MULTILINE)
    return WorkerLost((raised[-1] if raised else report.splitlines()[1])[:200])


class _Searcher(Searcher):
    def __init__(self, driver: _Driver) -> None:
        super().__init__()
        self._driver = driver

    def suggest(self, trial_id: str) -> Any:
        return self._driver.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The driver hears of it as a callback."""

    def get_state(self) -> dict[str, Any]:
        return {}


class _Stopper(tune.Stopper):
    def __init__(self, driver: _Driver) -> None:
        self._driver = driver

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._driver.should_stop()
