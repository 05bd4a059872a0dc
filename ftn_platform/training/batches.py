"""What each step learns from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ftn_platform import storage
from ftn_platform.config import Pipeline
from ftn_platform.data import ImageSet, Pool
from ftn_platform.tasks import Task
from ftn_platform.training.schedules import alpha_at
from ftn_platform.training.workers import Workers

Draw = Callable[[int], tuple[Tensor, Tensor, float, float]]
"""For a step: this worker's degraded and clean patches, α and the level."""


@contextmanager
def batches(
    task: Task, images: ImageSet, pipeline: Pipeline, colours: int, adapting: bool, workers: Workers
) -> Iterator[Draw]:
    steps = (pipeline.adaptation if adapting else pipeline.base).steps
    seed = int(storage.fingerprint([pipeline.seed, adapting])[:12], 16)
    generator = torch.Generator(workers.device)

    def draw(step: int) -> tuple[Tensor, Tensor, float, float]:
        alpha = alpha_at(pipeline.adaptation.schedule, pipeline.seed, step) if adapting else 0.0
        level = task.level_at(alpha)
        # Each worker builds the whole batch and takes its share, so their number changes no result.
        clean = pool.batch(step)
        degraded = task.degrade(clean, level, generator.manual_seed(seed + step))
        return degraded.chunk(workers.count)[workers.rank], clean.chunk(workers.count)[workers.rank], alpha, level

    with Pool(images, pipeline.data, colours, steps, seed, workers.device) as pool:
        yield draw
