"""What a base and an adaptation each leave in storage."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ftn_platform.evaluation import AlphaSweep, analyses
from ftn_platform.inference import attach, read_weights, write_weights
from ftn_platform.methods import METHODS
from ftn_platform.networks import NETWORKS, traits
from ftn_platform.training import Checkpoints, Workers
from ftn_platform.workflow.phases import Observe, adapt_and_calibrate, benches, measure_base, train_base
from ftn_platform.workflow.plan import Job
from ftn_platform.workflow.race import Outrun, compete

_BASE_WEIGHTS = "network.safetensors"
SAMPLES = "samples.safetensors"
_SAMPLE_SIDE = 192


def produce(job: Job, workers: Workers, observe: Observe) -> dict[str, Any]:
    """Trains, scores and stores. The result is whole on the main worker alone."""
    return _adaptation(job, job.base, workers, observe) if job.base else _base(job, workers, observe)


def _base(job: Job, workers: Workers, observe: Observe) -> dict[str, Any]:
    network = train_base(job.pipeline, job.splits, workers, observe, Checkpoints(job.checkpoints))
    reports = {}
    for name, bench in benches(job.pipeline, job.splits, traits(network), workers.device, workers.map).items():
        metrics = measure_base(network, bench)
        reports[name] = {
            "score": metrics["score"],
            "levels": [{"level": bench.task.levels[0], **metrics}],
            "protocol": bench.protocol(),
        }
    if workers.is_main:
        write_weights(job.folder / _BASE_WEIGHTS, network.state_dict())
    return {**reports, "parameters": analyses.count_parameters(network)}


def _adaptation(job: Job, base: Job, workers: Workers, observe: Observe) -> dict[str, Any]:
    pipeline = job.pipeline
    torch.manual_seed(pipeline.seed)
    state = read_weights(base.folder / _BASE_WEIGHTS)
    network = NETWORKS.resolve(pipeline.network).build_for(state)
    network.load_state_dict(state)
    dial = attach(network, METHODS.resolve(pipeline.method))
    bench = benches(pipeline, job.splits, dial.traits, workers.device, workers.map)
    try:
        validation = adapt_and_calibrate(
            dial, pipeline, job.splits, workers, observe, Checkpoints(job.checkpoints), partial(compete, job, workers)
        )
    except Outrun as lost:
        report = {"score": lost.score, "levels": [], "protocol": bench["validation"].protocol()}
        return {"stopped_at": lost.step, "validation": report}
    assert dial.calibration is not None
    reports = {"validation": validation}
    if "test" in bench:
        reports["test"] = AlphaSweep(dial, bench["test"], pipeline.evaluation.alphas).report(dial.calibration)
    if not workers.is_main:
        return {}
    dial.save(job.folder / "model")
    write_weights(
        job.folder / SAMPLES, analyses.samples(dial, replace(bench["validation"], crop=_SAMPLE_SIDE, extra=()))
    )
    figures = {"folds": dial.folds, **analyses.complexity(dial), **analyses.filter_distance(dial)}
    return figures | {name: report.as_json() for name, report in reports.items()}
