"""Running jobs as Ray Tune trials, with their events passed back to this process."""

import io
import logging
import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from tempfile import TemporaryDirectory

import ray
from ray import tune

from ftn_platform.config import Resources
from ftn_platform.metrics.weights import share_weights
from ftn_platform.orchestration.capacity import Nodes, jobs_at_once
from ftn_platform.orchestration.mailbox import Handle, Mailbox
from ftn_platform.orchestration.nodes import ON_HEAD, await_room, joining, present_nodes
from ftn_platform.orchestration.relay import Relay
from ftn_platform.orchestration.trial import Work, run_trial
from ftn_platform.training import stopping_on_sigterm
from ftn_platform.workflow import Emit, Execute, Failed, Finished, Job, Plan

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow has the metrics.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would turn Ctrl-C into a normal return.
}
# A trial only waits for its workers. With a CPU of its own it could starve them.
_TRIAL_RESOURCES = {"CPU": 0.0, **ON_HEAD}

log = logging.getLogger(__name__)


@contextmanager
def ray_executor(plan: Plan) -> Iterator[Execute]:
    """Joins the cluster in `RAY_ADDRESS`, or starts one here, and checks that each job fits it."""
    os.environ.update(_TUNE_ENVIRONMENT)
    if os.environ.get("RAY_ADDRESS"):
        share_weights(plan.jobs[0].root)
    with joining() as node_wait, stopping_on_sigterm():  # In this order, as Ray sets a handler of its own.
        # Whether a job takes GPUs is settled now, or it would move to the CPUs while the GPU nodes are away.
        settled = {
            asked: asked.model_copy(update={"gpus_per_worker": await_room(asked, 1, node_wait, log.warning).gpus})
            for asked in {job.pipeline.resources for job in plan.jobs}
        }
        yield partial(_execute, settled, present_nodes(), node_wait)


def _execute(
    settled: dict[Resources, Resources], first: Nodes, node_wait: float, jobs: Sequence[Job], emit: Emit
) -> None:
    work = {job.key: Work(pickle.dumps(job), settled[job.pipeline.resources], len(jobs), node_wait) for job in jobs}
    # Nodes that were there at first are expected back.
    at_once = max(
        min(jobs_at_once(own.resources, nodes) for own in work.values()) for nodes in (first, present_nodes())
    )
    mailbox: Handle = ray.remote(Mailbox).options(num_cpus=0, resources=ON_HEAD).remote()
    relay = Relay(mailbox, jobs, emit)
    # Jobs resume from their own checkpoints, so Ray's state need not outlive this call or wait for `storage`.
    with TemporaryDirectory(prefix="ftn-ray-", ignore_cleanup_errors=True) as scratch:
        tuner = tune.Tuner(
            tune.with_resources(
                tune.with_parameters(run_trial, work=work, mailbox=mailbox, scratch=scratch),
                tune.PlacementGroupFactory([_TRIAL_RESOURCES]),
            ),
            param_space={"job": tune.grid_search(list(work))},
            tune_config=tune.TuneConfig(max_concurrent_trials=max(at_once, 1), reuse_actors=True),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=scratch,
                verbose=0,
                # For the death of a trial itself. It restarts its own workers.
                failure_config=tune.FailureConfig(max_failures=max(own.resources.retries for own in work.values())),
            ),
        )
        # Tune prints at any verbosity, and we show the progress ourselves.
        with relay.running(), redirect_stdout(io.StringIO()):
            results = tuner.fit()
    ray.kill(mailbox)  # Tune keeps a handle to it.
    crashes = {
        result.config["job"]: result.error or (result.metrics or {}).get("crash")
        for result in (results[index] for index in range(len(results)))
        if result.config
    }
    for job in jobs:
        if job.key not in relay.ended:
            emit(job.key, Finished() if job.done else Failed(str(crashes.get(job.key) or "Ray lost the trial.")))
