"""Measuring networks on a set of images under one protocol."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ftn_platform import storage
from ftn_platform.data import Entry, ImageSet
from ftn_platform.images import decode, quantise, to_tensor
from ftn_platform.inference import run_tiled
from ftn_platform.networks import Traits
from ftn_platform.tasks import Task

Gather = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""A `map` that may share the items among workers."""


class Point(NamedTuple):
    level: float
    alpha: float


@dataclass(frozen=True)
class Bench:
    """Images and a task. An image's degradation depends only on its pixels, the level and the seed."""

    task: Task
    images: ImageSet
    traits: Traits
    device: torch.device
    seed: int = 0
    crop: int | None = None
    """Use only the centre of each image, at most this wide and high."""
    gather: Gather = map

    @torch.no_grad()
    def measure(
        self, networks: Mapping[float, Callable[[Tensor], Tensor]], points: Iterable[Point]
    ) -> dict[Point, dict[str, float]]:
        """Each point's metrics, as means over the images, and its `score`. `networks` has one for each α."""
        points = sorted(points)
        metrics_of = self.task.measure(self.device)

        def measure_image(image: tuple[Entry, bytes]) -> list[dict[str, float]]:
            clean = self.clean(*image)
            results = []
            for level in sorted({point.level for point in points}):
                degraded = self.degraded(clean, image[0], level)
                for alpha in (point.alpha for point in points if point.level == level):
                    results.append(metrics_of(self.output(networks[alpha], degraded), clean))
            return results

        table = {}
        for point, *images in zip(points, *self.gather(measure_image, self.images), strict=True):
            means = {name: fmean(image[name] for image in images) for name in images[0]}
            table[point] = means | {"score": self.task.score(means, point.level)}
        return table

    def clean(self, entry: Entry, content: bytes) -> Tensor:
        pixels = decode(content, entry.name).eight_bit(self.traits.colours)
        height, width = (min(side, self.crop or side) for side in pixels.shape[:2])
        top, left = (entry.height - height) // 2, (entry.width - width) // 2
        return to_tensor(pixels[top : top + height, left : left + width]).to(self.device)

    def degraded(self, clean: Tensor, entry: Entry, level: float) -> Tensor:
        seed = int(storage.fingerprint([self.seed, entry.digest, float(level)]), 16)
        return self.task.degrade(clean, level, torch.Generator().manual_seed(seed))

    def output(self, network: Callable[[Tensor], Tensor], degraded: Tensor) -> Tensor:
        """What a saved file would hold."""
        return quantise(run_tiled(network, degraded, self.traits))
