"""The two phases, each with its validation."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from ftn_platform.config import Pipeline
from ftn_platform.data import Splits, first_few
from ftn_platform.evaluation import AlphaSweep, Bench, Gather, Point, Report
from ftn_platform.inference import Dial
from ftn_platform.networks import NETWORKS, Traits
from ftn_platform.tasks import TASKS
from ftn_platform.training import Checkpoints, TrainingEvent, Workers, train

Observe = Callable[[TrainingEvent], None]


def benches(
    pipeline: Pipeline, splits: Splits, traits: Traits, device: torch.device, gather: Gather = map
) -> dict[str, Bench]:
    """The `validation` bench, and the `test` one if there are test images. The last has the extra metrics.

    Their noise does not follow the pipeline's seed, so that all runs are scored on the same inputs.
    """
    options = pipeline.evaluation
    bench = partial(Bench, task=TASKS.resolve(pipeline.task), traits=traits, device=device, gather=gather)
    few = first_few(splits.validation, options.validation_images)
    if splits.test is None:
        return {"validation": bench(images=few, crop=options.validation_crop, extra=options.metrics)}
    return {
        "validation": bench(images=few, crop=options.validation_crop),
        "test": bench(images=splits.test, extra=options.metrics),
    }


def measure_base(network: nn.Module, bench: Bench) -> dict[str, float]:
    point = Point(bench.task.levels[0], 0.0)
    return bench.measure({0.0: network}, [point])[point]


def train_base(
    pipeline: Pipeline, splits: Splits, workers: Workers, observe: Observe, checkpoints: Checkpoints
) -> nn.Module:
    """Phase 1: a new network, trained at the task's first level. A pretrained one has no steps."""
    architecture = NETWORKS.resolve(pipeline.network)
    torch.manual_seed(pipeline.seed)
    network = architecture.build()
    if not pipeline.base.steps:
        return network.to(workers.device)
    bench = benches(pipeline, splits, architecture.traits, workers.device, workers.map)["validation"]

    def validate(step: int) -> dict[str, float]:
        return {f"progress/{name}": value for name, value in measure_base(network, replace(bench, extra=())).items()}

    train(network, bench.task, splits.train, pipeline, workers, validate, observe, checkpoints)
    return network


def adapt_and_calibrate(
    dial: Dial,
    pipeline: Pipeline,
    splits: Splits,
    workers: Workers,
    observe: Observe,
    checkpoints: Checkpoints | None = None,
    scored: Callable[[int, float], None] = lambda step, score: None,
) -> Report:
    """Phase 2. Gives `dial` its task and calibration, and returns its α-sweep on the validation images.

    `scored` gets each validation's step and whole-path score, on every worker.
    """
    bench = benches(pipeline, splits, dial.traits, workers.device, workers.map)["validation"]
    options = pipeline.evaluation
    path = [Point(level, bench.task.nominal_alpha(level)) for level in bench.task.stops(options.levels)]

    def validate(step: int) -> dict[str, float]:
        table = AlphaSweep(dial, replace(bench, extra=()), options.alphas).measure(path)
        scores = {f"progress/score_{point.level:g}": metrics["score"] for point, metrics in table.items()}
        scored(step, whole := sum(scores.values()) / len(scores))
        return scores | {"progress/score": whole}

    train(dial, bench.task, splits.train, pipeline, workers, validate, observe, checkpoints)
    sweep = AlphaSweep(dial, bench, options.alphas)
    dial.task, dial.calibration = bench.task, sweep.calibrate(options.levels)
    return sweep.report(dial.calibration)
