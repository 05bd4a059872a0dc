"""What each step learns from."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from ftn_platform import storage
from ftn_platform.config import Pipeline
from ftn_platform.data import ImageSet, PairedSet, Pool
from ftn_platform.tasks import Task
from ftn_platform.training.loaders import Batch
from ftn_platform.training.schedules import alpha_at
from ftn_platform.training.workers import Workers

Draw = Callable[[int], tuple[Tensor, Tensor, float | list[float], float | list[float]]]
"""For a step: this worker's degraded and clean patches, and α and the level, for all or for each image."""


@contextmanager
def batches(
    task: Task, images: ImageSet, pipeline: Pipeline, channels: int, adapting: bool, workers: Workers
) -> Iterator[Draw]:
    steps = (pipeline.adaptation if adapting else pipeline.base).steps
    seed = int(storage.fingerprint([pipeline.seed, adapting])[:12], 16)
    generator = torch.Generator(workers.device)
    with ExitStack() as stack:

        def pool(part: ImageSet, parts: int = 1) -> Pool:
            data = pipeline.data.model_copy(update={"pool": pipeline.data.pool // parts})
            return stack.enter_context(Pool(part, data, channels, steps, seed, workers.device))

        if isinstance(images, PairedSet):
            # The first level has nothing to teach an adapter: α = 0 is the base.
            levels = task.evaluation_levels(2)[1:] if adapting else task.levels[:1]
            pools = {level: pool(images.at(level), len(levels)) for level in map(task.pair_level, levels)}
        else:
            whole = pool(images)

        def draw(step: int) -> tuple[Tensor, Tensor, float, float]:
            alpha = alpha_at(pipeline.adaptation.schedule, pipeline.seed, step) if adapting else 0.0
            level = task.level_at(alpha)
            if isinstance(images, PairedSet):
                if len(task.folders) > 1:
                    level = min(pools, key=lambda level: abs(task.nominal_alpha(level) - alpha))
                    alpha = task.nominal_alpha(level)
                clean, repeated = pools[task.pair_level(level)].batch(step).chunk(2, dim=1)
                degraded = task.from_pair(clean, repeated[..., :: images.scale, :: images.scale], level)
            else:
                clean = task.augment(whole.batch(step), generator.manual_seed(seed + step))
                degraded = task.degrade(clean, level, generator)
            # Each worker builds the whole batch and takes its share, so their number changes no result.
            return degraded.chunk(workers.count)[workers.rank], clean.chunk(workers.count)[workers.rank], alpha, level

        yield draw


@contextmanager
def loader_batches(task: Task, loader: Iterator[Batch], device: torch.device) -> Iterator[Draw]:
    """A user's batches, each image at its level's nominal α."""

    def draw(step: int) -> tuple[Tensor, Tensor, list[float], list[float]]:
        degraded, clean, levels = next(loader)
        return degraded.to(device), clean.to(device), list(map(task.nominal_alpha, levels)), levels

    yield draw
