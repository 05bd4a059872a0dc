"""One job on its workers: it trains, calibrates, scores and stores, and tells the scheduler through events."""

import math
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from ftn_platform import storage
from ftn_platform.config import Pipeline
from ftn_platform.data import Splits
from ftn_platform.errors import JobError, UserError
from ftn_platform.evaluation import (
    DO_NOTHING,
    MAX_BATCHES,
    AlphaSweep,
    Evaluator,
    Point,
    Report,
    analyses,
    calibrate,
    evaluators,
    whole_path_score,
)
from ftn_platform.inference import Dial, attach, write_weights
from ftn_platform.methods import METHODS
from ftn_platform.networks import NETWORKS, traits
from ftn_platform.training import Cancelled, Checkpoints, TrainingEvent, Workers, train
from ftn_platform.version import code_version
from ftn_platform.workflow.plan import Job, plugins_of
from ftn_platform.workflow.results import NETWORK, SAMPLES, read_tensors, write_result
from ftn_platform.workflow.validation import Validation

OUT_OF_MEMORY = "It ran out of memory. Raise training.accumulation, or lower data.batch, data.patch or data.pool."

_SAMPLE_SIDE = 192
_SCORE_FORMAT = 1
# In units of the score. Early leads smaller than this often turn round as the rate falls.
_STOPPING_MARGIN = 0.02

Outputs = tuple[dict[str, Any], dict[str, str]]
"""A job's result, and the SHA-256 of each file that it wrote. They are whole on the main worker alone."""


@dataclass(frozen=True)
class Started:
    device: str


@dataclass(frozen=True)
class Warned:
    """A problem that the job goes on from, in a process whose log the user does not see."""

    text: str


@dataclass(frozen=True)
class Logged:
    """New output of a worker in another process."""

    rank: int
    text: bytes


@dataclass(frozen=True)
class Finished:
    reused: bool = False
    """An earlier command had done the job."""


@dataclass(frozen=True)
class Failed:
    """An error in the job, which a retry would only repeat."""

    reason: str


@dataclass(frozen=True)
class WorkerLost:
    """A process or a node has died. The job is retried from its checkpoint."""

    reason: str


@dataclass(frozen=True)
class LeaseLost:
    """The job has stopped because another sweep took it over."""


End = Finished | Failed | WorkerLost | LeaseLost
"""The last event of each attempt at a job."""
Event = Started | TrainingEvent | Warned | Logged | End
Emit = Callable[[Event], None]


def run_job(job: Job, workers: Workers, emit: Emit, cancelled: threading.Event) -> End:
    """Every worker calls this, and the main one emits and writes. Returns how the job ended on this worker.

    After a failure the other workers may be waiting for this one, so the caller must end them.
    """
    start = time.monotonic()
    try:
        if plugins_of(job.pipeline, job.base is not None) != job.plugins:
            raise JobError(
                f"This worker has other code for {', '.join(job.plugins)} than the sweep started with. "
                "Install the same version on every node, and run the command again."
            )
        if workers.is_main:
            precision = str(workers.precision(job.pipeline)).removeprefix("torch.")
            compiled = ", compiled" if workers.compiles(job.pipeline) else ""
            emit(Started(f"{workers.count} × {workers.device.type}, {precision}{compiled}"))
        fit = partial(train, report=emit, checkpoints=Checkpoints(job.checkpoints), cancelled=cancelled)
        with storage.waiting_out_outages(*job.places):
            torch.manual_seed(job.pipeline.seed)
            result, files = _adapt(job, job.base, workers, fit) if job.base else _train_base(job, workers, fit)
            if workers.is_main:
                if not result["validation"]["score"] > -math.inf:
                    raise JobError("The validation score is not finite. Lower the phase's learning_rate.")
                result |= {"code_version": code_version(), "seconds": round(time.monotonic() - start, 1)}
                write_result(job, result, files)
    except Cancelled:
        return LeaseLost()
    except Exception as error:
        return explain(error)
    return Finished()


def explain(error: Exception) -> Failed | WorkerLost:
    """The cause of a worker's error and, where one is known, the cure. An unforeseen error's traceback is printed."""
    if isinstance(error, JobError | UserError):
        return Failed(str(error))
    text = " ".join(str(error).split())
    cause = f"{type(error).__name__}: {text[:300]}"
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in text:
        return Failed(f"{OUT_OF_MEMORY} {cause}")
    if isinstance(error, torch.distributed.DistError) or "gloo/transport" in text:
        return WorkerLost(cause)
    traceback.print_exception(error)
    if type(error).__module__.startswith(("torch._dynamo", "torch._inductor", "triton")):
        return Failed(f"The step could not be compiled. Set training.compile=false, or repair the compiler. {cause}")
    return Failed(cause)


def measure_base(network: nn.Module, evaluator: Evaluator) -> dict[str, float]:
    point = Point(evaluator.task.levels[0], 0.0)
    return evaluator.measure({0.0: network}, [point])[point]


def adapt_and_calibrate(
    dial: Dial,
    pipeline: Pipeline,
    splits: Splits,
    workers: Workers,
    fit: Callable[..., None] = train,
    on_score: Callable[[int, float], None] = lambda step, score: None,
) -> Report:
    """Phase 2. Gives `dial` its task, calibration and estimator, and returns its α-sweep on the validation images.

    `fit` is `train` with any further options. `on_score` gets each validation's step and score, on every worker.
    """
    evaluator = evaluators(pipeline, splits, dial.traits, workers.device, workers.map)["validation"]
    task, options = evaluator.task, pipeline.evaluation

    def validate(step: int) -> dict[str, float]:
        sweep = AlphaSweep(dial, replace(evaluator, extra=()), options.alphas)
        # Calibrating takes several times as long, so it is done only where the score decides something.
        decides = pipeline.training.early_stopping
        alpha_for = sweep.calibrate(options.levels).alpha_for if decides else task.nominal_alpha
        points = [Point(level, alpha_for(level)) for level in task.evaluation_levels(options.levels)]
        table = sweep.measure([*points, *(Point(level, DO_NOTHING) for level, _ in points)])
        on_score(
            step, score := whole_path_score((table[each], table[Point(each.level, DO_NOTHING)]) for each in points)
        )
        return {f"progress/score_{each.level:g}": table[each]["score"] for each in points} | {"progress/score": score}

    fit(dial, task, splits.train, pipeline, workers, validate)
    return calibrate(
        dial, evaluator, options.levels, options.alphas, splits.train, pipeline.adaptation.steps or MAX_BATCHES
    )


def analyse(dial: Dial, evaluator: Evaluator) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """What a report shows of a calibrated dial beside its scores: its costs, and sample images."""
    samples = analyses.samples(dial, replace(evaluator, crop=_SAMPLE_SIDE, extra=()))
    return {"folds": dial.folds, **analyses.complexity(dial), **analyses.filter_distance(dial)}, samples


def _train_base(job: Job, workers: Workers, fit: Callable[..., None]) -> Outputs:
    """Phase 1, at the task's first level. A pretrained network may have no steps."""
    network = NETWORKS.resolve(job.pipeline.network).build().to(workers.device)
    by_split = evaluators(job.pipeline, job.splits, traits(network), workers.device, workers.map)

    def validate(step: int) -> dict[str, float]:
        metrics = measure_base(network, replace(by_split["validation"], extra=()))
        return {f"progress/{name}": value for name, value in metrics.items()}

    if job.steps:
        fit(network, job.task, job.splits.train, job.pipeline, workers, validate)
    result: dict[str, Any] = {"parameters": analyses.count_parameters(network)}
    for split, evaluator in by_split.items():
        metrics = measure_base(network, evaluator)
        levels = [{"level": job.task.levels[0], **metrics}]
        result[split] = {"score": metrics["score"], "levels": levels, "protocol": evaluator.protocol()}
    return result, {NETWORK: write_weights(job.folder / NETWORK, network.state_dict())} if workers.is_main else {}


def _adapt(job: Job, base: Job, workers: Workers, fit: Callable[..., None]) -> Outputs:
    pipeline, state = job.pipeline, read_tensors(base, NETWORK)
    with torch.random.fork_rng([]):
        network = NETWORKS.resolve(pipeline.network).build()
    network.load_state_dict(state)
    dial = attach(network, METHODS.resolve(pipeline.method))
    by_split = evaluators(pipeline, job.splits, dial.traits, workers.device, workers.map)
    try:
        validation = adapt_and_calibrate(dial, pipeline, job.splits, workers, fit, partial(_stop_early, job, workers))
    except _StoppedEarly as stop:
        report = {"score": stop.score, "levels": [], "protocol": by_split["validation"].protocol()}
        return {"stopped_at": stop.step, "validation": report}, {}
    assert dial.calibration is not None
    reports = {"validation": validation}
    if "test" in by_split:
        reports["test"] = AlphaSweep(dial, by_split["test"], pipeline.evaluation.alphas).report(dial.calibration)
    if not workers.is_main:
        return {}, {}
    dial.task, dial.validation = job.given_task, Validation.of(pipeline, job.splits).record()
    dial.save(job.folder / "model")
    result, samples = analyse(dial, by_split["validation"])
    result |= {split: report.as_json() for split, report in reports.items()}
    return result, {SAMPLES: write_weights(job.folder / SAMPLES, samples)}


class _StoppedEarly(Exception):
    def __init__(self, step: int, score: float) -> None:
        self.step, self.score = step, score


def _stop_early(job: Job, workers: Workers, step: int, score: float) -> None:
    """Raises on every worker if the job is behind its cohort at its 1st, 2nd, 4th, 8th… validation.

    The scores are kept in storage and not in a Tune scheduler, so that a resumed sweep still has them.
    """
    rung = step * job.pipeline.training.validations // job.steps
    if not (job.cohort and rung.bit_count() == 1 and step < job.steps):
        return
    best = score
    if workers.is_main:
        folder = job.root / "races" / job.cohort / str(rung)
        storage.write_document(folder / f"{job.key}.json", _SCORE_FORMAT, {"score": score})
        files = storage.retrying(folder, lambda: list(folder.glob("*.json")))
        best = max(storage.read_document(file, _SCORE_FORMAT)["score"] for file in files)
    if workers.broadcast(best > score + _STOPPING_MARGIN):
        raise _StoppedEarly(step, score)
