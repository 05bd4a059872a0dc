"""Measuring networks on a set of images under one protocol."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ftn_platform import storage
from ftn_platform.config import Pipeline
from ftn_platform.data import Entry, ImageSet, PairedSet, Splits, first_few, pair_up
from ftn_platform.errors import UserError
from ftn_platform.images import decode, quantise, to_tensor
from ftn_platform.inference import run_tiled
from ftn_platform.metrics import METRICS
from ftn_platform.networks import Traits
from ftn_platform.tasks import TASKS, Task, bicubic

Gather = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""A `map` that may share the items among workers."""


DO_NOTHING = -math.inf
"""In place of a point's α: the input itself is scored, after bicubic enlargement if the task upscales."""


class Point(NamedTuple):
    level: float
    alpha: float


@dataclass(frozen=True)
class Evaluator:
    """Scores networks on a set of images for a task. An image's degradation depends on its pixels, level and seed."""

    task: Task
    images: ImageSet
    traits: Traits
    device: torch.device
    seed: int = 0
    crop: int | None = None
    """Use only the centre of each image, at most this wide and high."""
    extra: tuple[str, ...] = ()
    """Metrics to measure in addition to the task's."""
    gather: Gather = map

    def __post_init__(self) -> None:
        object.__setattr__(self, "images", pair_up(self.images, self.task.folders, self.task.enlargement, "The data"))
        entry = min(self.images.entries, key=lambda entry: min(self._size(entry)))
        for name in self._metrics:
            if min(self._size(entry)) < (needed := METRICS[name].smallest + 2 * self.task.border):
                height, width = self._size(entry)
                raise UserError(
                    f"{name} needs images of at least {needed}×{needed}, and {entry.name} gives {width}×{height}. "
                    "Leave out the image or the metric."
                )

    def protocol(self) -> dict[str, Any]:
        """Everything except the model that a score depends on."""
        return {
            "task": self.task.protocol(),
            "data": self.images.fingerprint,
            "seed": self.seed,
            "centre_crop": self.crop,
            "border": self.task.border,
            "outputs": "clipped and rounded to 8 bits; each figure is a mean over images",
            "metrics": {name: METRICS[name].protocol for name in self._metrics},
        }

    @torch.no_grad()
    @torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    def measure(
        self, networks: Mapping[float, Callable[[Tensor], Tensor]], points: Iterable[Point]
    ) -> dict[Point, dict[str, float]]:
        """Each point's metrics, as means over the images, and its `score`. `networks` has one for each α."""
        task = self.task
        runs = {point: point if task.input_follows_level else Point(0, point.alpha) for point in points}
        distinct = sorted(set(runs.values()))
        metrics = {name: METRICS[name].load(self.device) for name in self._metrics}
        custom_metrics = task.custom_metrics(self.device)
        inner = (..., *[slice(task.border, -task.border or None)] * 2)

        def measure_image(image: tuple[Entry, bytes]) -> dict[Point, dict[str, float]]:
            clean, results = self.clean(*image), {}
            reference = clean[inner]
            for level, at_level in itertools.groupby(distinct, key=lambda run: run.level):
                if not self.has(image[0], level):
                    continue
                degraded = self.degraded(clean, image[0], level)
                measure_custom = custom_metrics(clean, degraded)
                for run in at_level:
                    output = (
                        self._enlarged(degraded)
                        if run.alpha == DO_NOTHING
                        else self.output(networks[run.alpha], degraded)
                    )
                    named = {name: metric(output[inner], reference).item() for name, metric in metrics.items()}
                    results[run] = named | measure_custom(output)
            return results

        images, means = list(self.gather(measure_image, self.images)), {}
        for run in distinct:
            if not (rows := [image[run] for image in images if run in image]):
                raise UserError(f"These images have no pair at level {run.level:g}.")
            means[run] = {name: fmean(row[name] for row in rows) for name in rows[0]}
        return {
            point: {name: mean for name, mean in means[run].items() if not name.startswith("_")}
            | {"score": task.score(means[run], point.level)}
            for point, run in runs.items()
        }

    def clean(self, entry: Entry, content: bytes) -> Tensor:
        return self._cut(decode(content, entry.name).eight_bit(self.traits.colours), entry, 1)

    def has(self, entry: Entry, level: float) -> bool:
        """Whether there is an input for this image at this level."""
        return not isinstance(self.images, PairedSet) or entry in self.images.partners.get(
            self.task.pair_level(level), ()
        )

    def degraded(self, clean: Tensor, entry: Entry, level: float) -> Tensor:
        if isinstance(self.images, PairedSet):
            pixels = self.images.degraded(entry, self.task.pair_level(level), self.traits.colours)
            return self.task.from_pair(clean, self._cut(pixels, entry, self.images.scale), level)
        seed = int(storage.fingerprint([self.seed, entry.digest, float(level)]), 16)
        return self.task.degrade(clean, level, torch.Generator().manual_seed(seed))

    def output(self, network: Callable[[Tensor], Tensor], degraded: Tensor) -> Tensor:
        """The network's output, clipped and rounded to 8 bits."""
        return quantise(run_tiled(network, degraded, self.traits))

    def _enlarged(self, degraded: Tensor) -> Tensor:
        return quantise(bicubic.upscale(degraded, self.traits.scale) if self.traits.scale > 1 else degraded)

    @property
    def _metrics(self) -> list[str]:
        return list(dict.fromkeys(self.task.metrics + self.extra))

    def _cut(self, pixels: np.ndarray, entry: Entry, shrunk: int) -> Tensor:
        """Crops `pixels` to the scored region. They are those of `entry`, downscaled by the factor `shrunk`."""
        height, width = self._size(entry)
        # A whole image loses its last rows and columns, as in the super-resolution papers.
        spare = (entry.height - height, entry.width - width) if self.crop else (0, 0)
        grid = self.images.scale if isinstance(self.images, PairedSet) else 1
        top, left = (side // 2 // grid * grid // shrunk for side in spare)
        return to_tensor(pixels[top : top + height // shrunk, left : left + width // shrunk]).to(self.device)

    def _size(self, entry: Entry) -> tuple[int, int]:
        height, width = (min(side, self.crop or side) for side in (entry.height, entry.width))
        return height - height % self.task.enlargement, width - width % self.task.enlargement


def evaluators(
    pipeline: Pipeline, splits: Splits, traits: Traits, device: torch.device, gather: Gather = map
) -> dict[str, Evaluator]:
    """The evaluators for `validation` and, if there are test images, `test`. The last has the extra metrics.

    Their noise does not follow the pipeline's seed, so that all runs are scored on the same inputs.
    """
    options = pipeline.evaluation
    on = partial(Evaluator, task=TASKS.resolve(pipeline.task), traits=traits, device=device, gather=gather)
    few = first_few(splits.validation, options.validation_images)
    if splits.test is None:
        return {"validation": on(images=few, crop=options.validation_crop, extra=options.metrics)}
    return {
        "validation": on(images=few, crop=options.validation_crop),
        "test": on(images=splits.test, extra=options.metrics),
    }
