"""The executor on Ray: each job that the scheduler hands out becomes a Tune trial, which Ray queues and places."""

import io
import logging
import math
import os
import re
import time
from collections import deque
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import cloudpickle, tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ftn_platform.config import flatten
from ftn_platform.metrics.weights import share_weights
from ftn_platform.orchestration.cluster import Allocation, Cluster, concurrency, present_nodes
from ftn_platform.orchestration.ray_private import draining_nodes
from ftn_platform.orchestration.trial import Actor, Trial
from ftn_platform.training import Checkpointed, Progress, deferring_signals
from ftn_platform.workflow.job import OUT_OF_MEMORY, End, Event, Failed, WorkerLost
from ftn_platform.workflow.plan import Job
from ftn_platform.workflow.scheduler import Scheduler

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow has the metrics.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would turn Ctrl-C into a normal return.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # Jobs resume from `storage`, and never from Tune's own state.
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "86400",
    "TUNE_MAX_PENDING_TRIALS_PG": "128",  # An autoscaler grows the cluster by these. Each holds a lease, an open file.
}
_NODE_POLL_SECONDS = 1
_CHECKPOINT_WAIT_SECONDS = 60

log = logging.getLogger(__name__)


def run_trials(cluster: Cluster, scheduler: Scheduler) -> tune.ResultGrid | None:
    """Runs until every job has ended. On Ctrl-C or SIGTERM, the running jobs first write checkpoints."""
    if not cluster.is_local:
        share_weights(scheduler.plan.root)
    os.environ.update(_TUNE_ENVIRONMENT)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch, deferring_signals(True) as signals:
        driver = _Driver(cluster, scheduler, signals)
        search = tune.TuneConfig(
            search_alg=_Searcher(driver),
            scheduler=_NewestFirst() if cluster.is_local else None,
            num_samples=-1,
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.config["name"],
            trial_dirname_creator=lambda trial: trial.trial_id,
        )
        unsaved = tune.CheckpointConfig(checkpoint_at_end=False)
        run = tune.RunConfig(scheduler.plan.key, scratch, verbose=0, callbacks=[driver], checkpoint_config=unsaved)
        with suppress(_Stop), redirect_stdout(io.StringIO()):  # Tune prints at any verbosity.
            return tune.Tuner(Trial, tune_config=search, run_config=run).fit()
    return None


class _Stop(Exception):
    """Makes Tune end the trials that are left."""


@dataclass
class _Attempt:
    job: Job
    actor: Actor = None
    """Set once the trial runs."""
    is_training: bool = False
    """Whether it has steps that a checkpoint could save."""


class _Driver(tune.Callback):
    """Passes jobs from the scheduler to Tune, and their events back."""

    def __init__(self, cluster: Cluster, scheduler: Scheduler, signals: list[int]) -> None:
        self._cluster, self._scheduler, self._signals = cluster, scheduler, signals
        self._attempts: dict[str, _Attempt] = {}
        """Those that are queued or running, by trial id."""
        self._events = deque[tuple[Job, Event]]()
        self._splits: dict[int, ray.ObjectRef] = {}
        self._draining: set[str] = set()
        self._room = 1 if cluster.is_local else math.inf
        """How many jobs can run at once. A cluster may grow."""
        self._next_poll = self._stop_deadline = self._room_deadline = 0.0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.Callback, ()  # Tune pickles its callbacks, in case it is asked to restore them.

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self._signals or len(self._attempts) >= self._room or not (job := self._scheduler.next_job()):
            return Searcher.FINISHED if self._signals or self._scheduler.is_finished else None
        self._attempts[trial_id] = _Attempt(job)
        allocation = self._cluster.allocate(job.pipeline.resources, self._scheduler.peers)
        self._room = max(self._room, concurrency(allocation, self._cluster.nodes))
        if id(job.splits) not in self._splits:
            self._splits[id(job.splits)] = ray.put(job.splits)
        return flatten(job.pipeline.model_dump(mode="json")) | {
            "name": job.name,
            "job": cloudpickle.dumps(job.with_splits(self._splits[id(job.splits)])),
            "allocation": allocation,
        }

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        attempt = self._attempts[trial.trial_id]
        attempt.actor = result.pop("actor")
        if not self._scheduler.holds_lease(attempt.job):
            attempt.actor.cancel.remote()
        for event in result.pop("events"):
            self._events.append((attempt.job, event))
            if isinstance(event, Progress) and not self._stop_deadline:
                attempt.is_training = True
            elif isinstance(event, Checkpointed) and (self._stop_deadline or event.step == attempt.job.steps):
                attempt.is_training = False
            elif isinstance(event, End):
                del self._attempts[trial.trial_id]

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if attempt := self._attempts.pop(trial.trial_id, None):
            self._events.append((attempt.job, _explain(Path(trial.error_file).read_text())))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        while self._events:  # Tune would wrap an error that is raised in the other callbacks.
            self._scheduler.handle(*self._events.popleft())
        now, training = time.monotonic(), [each.actor for each in self._attempts.values() if each.is_training]
        if self._signals and not self._stop_deadline:
            self._stop_deadline = now + _CHECKPOINT_WAIT_SECONDS
            _checkpoint(training, "Stopping once the running jobs have written checkpoints. Ctrl-C stops at once.")
        if self._signals and (not training or now > self._stop_deadline):
            raise _Stop
        if not self._cluster.is_local and now >= self._next_poll:
            self._next_poll, before, self._draining = now + _NODE_POLL_SECONDS, self._draining, draining_nodes()
            if self._draining - before:  # Nodes tend to be reclaimed together, and a checkpoint costs little.
                _checkpoint(training, "A node is about to go, so the running jobs write checkpoints.")
            self._check_room([trial.config["allocation"] for trial in trials if trial.trial_id in self._attempts])

    def _check_room(self, requests: list[Allocation]) -> None:
        """Ray would wait forever for nodes that never come."""
        nodes, is_running = present_nodes(), any(each.actor for each in self._attempts.values())
        if is_running or not requests or any(concurrency(request, nodes) for request in requests):
            self._room_deadline = 0.0
        elif not self._room_deadline:
            self._room_deadline = time.monotonic() + self._cluster.wait_seconds
            log.warning("Waiting up to %g s for more nodes, to hold %s.", self._cluster.wait_seconds, requests[0])
        elif time.monotonic() > self._room_deadline:
            self._scheduler.give_up(requests[0].shortage(nodes))
            raise _Stop


def _checkpoint(actors: list[Actor], message: str) -> None:
    if actors:
        log.warning(message)
    for actor in actors:
        actor.request_checkpoint.remote()


def _explain(report: str) -> Failed | WorkerLost:
    """From Tune's report of a trial that died: a heading, and then Ray's message or a traceback."""
    if "running low on memory" in report:
        return Failed(f"{OUT_OF_MEMORY} Ray ended a worker, as its node was running low on memory.")
    raised = re.findall(r"^[\w.]+Error: (.+)", report, re.MULTILINE)
    return WorkerLost((raised[-1] if raised else report.splitlines()[1])[:200])


class _NewestFirst(FIFOScheduler):
    """Gives a free process to the newest trial. An older one may have one that is starting, which Tune would end."""

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        return next((trial for trial in reversed(tune_controller.get_trials()) if trial.status == "PENDING"), None)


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
