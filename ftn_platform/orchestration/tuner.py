"""Running jobs as Ray Tune trials, with their events passed back to this process."""

import io
import logging
import os
import pickle
import threading
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from typing import Any

import ray
from ray import tune
from ray.util.queue import Queue

from ftn_platform.errors import UserError
from ftn_platform.orchestration.capacity import allocate, concurrency
from ftn_platform.orchestration.trial import run_trial
from ftn_platform.workflow import Emit, Execute, Failed, Job, Plan

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow has the metrics.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would turn Ctrl-C into a normal return.
}
# A trial only waits for its workers. With a CPU of its own it could starve them, and Ray refuses
# a request for nothing at all.
_TRIAL_RESOURCES = {"CPU": 0.0, "memory": 2.0**20}

log = logging.getLogger(__name__)


@contextmanager
def ray_executor(plan: Plan) -> Iterator[Execute]:
    """Joins the cluster in `RAY_ADDRESS`, or starts one here, and checks that each job fits it."""
    os.environ.update(_TUNE_ENVIRONMENT)
    address = os.environ.get("RAY_ADDRESS")
    embedded: dict[str, Any] = {} if address else {"include_dashboard": False, "object_store_memory": 2**29}
    log.info("Joining the Ray cluster" if address else "Starting Ray")
    try:
        ray.init(address or "local", logging_level=logging.CRITICAL, log_to_driver=False, **embedded)
    except ConnectionError:
        raise UserError(f"No Ray cluster answers at RAY_ADDRESS={address}. Start it, or unset that.") from None
    try:
        for job in plan.jobs:
            allocate(job.pipeline.resources, _nodes(), 1)
        yield partial(_execute, Queue(actor_options={"num_cpus": 0}))
    finally:
        ray.shutdown()


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _execute(events: Queue, jobs: Sequence[Job], emit: Emit) -> None:
    nodes = _nodes()
    work = {job.key: (pickle.dumps(job), allocate(job.pipeline.resources, nodes, len(jobs))) for job in jobs}
    # Jobs resume from their own checkpoints. Under a name it knows, Ray would resume its own state.
    scratch = jobs[0].root / "ray" / uuid.uuid4().hex
    tuner = tune.Tuner(
        tune.with_resources(
            tune.with_parameters(run_trial, work=work, events=events, scratch=str(scratch)),
            tune.PlacementGroupFactory([_TRIAL_RESOURCES]),
        ),
        param_space={"job": tune.grid_search(list(work))},
        tune_config=tune.TuneConfig(
            max_concurrent_trials=min(concurrency(allocation, nodes) for _, allocation in work.values()),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(name="tune", storage_path=str(scratch), verbose=0),
    )
    try:
        # Tune prints at any verbosity, and we show the progress ourselves.
        with _relaying(events, emit), redirect_stdout(io.StringIO()):
            results = tuner.fit()
    finally:
        with suppress(FileNotFoundError):
            scratch.fs.rm(scratch.path, recursive=True)
    # A job that failed for a known cause has said so itself.
    crashes: dict[str, object] = dict.fromkeys(work, "Ray lost the trial.")
    for result in (results[index] for index in range(len(results))):
        if result.config:
            crashes[result.config["job"]] = result.error or (result.metrics or {}).get("crash")
    for job in jobs:
        if crashes[job.key] and not job.done:
            emit(job.key, Failed(str(crashes[job.key])))


@contextmanager
def _relaying(events: Queue, emit: Emit) -> Iterator[None]:
    """Empties `events` into `emit` in the background. Workers never wait for the tracker."""
    stop = threading.Event()

    def relay() -> None:
        stopping = False
        while not stopping:
            stopping = stop.wait(0.5)
            for event in events.get_nowait_batch(events.size()):
                emit(*pickle.loads(event))

    with ThreadPoolExecutor(1) as executor:
        relayed = executor.submit(relay)
        try:
            yield
        finally:
            stop.set()
        relayed.result()
