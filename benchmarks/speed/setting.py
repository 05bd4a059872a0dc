"""The images, recipes and timing that the benchmarks share."""

import itertools
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from ftn_platform.config import Pipeline, load_pipeline, override
from ftn_platform.evaluation import evaluators
from ftn_platform.networks import NETWORKS
from ftn_platform.recipe import resolve
from ftn_platform.tasks import TASKS
from ftn_platform.training import Progress, Workers, train
from ftn_platform.workflow.job import measure_base
from ftn_platform.workflow.plan import splits_of

BATCH, PATCH, SIGMA = 16, 48, 20
SMALL, FULL = {"channels": 32, "blocks": 4}, {"channels": 64, "blocks": 16}
HEIGHT, WIDTH = 1356, 2040  # DIV2K's usual size.


@dataclass(frozen=True)
class Setting:
    train: Path
    validation: Path
    scratch: Path

    @cached_property
    def large(self) -> Path:
        """Twenty 2K PNG files, each a mosaic of the training photos."""
        folder, photos = self.scratch / "2k", itertools.cycle(sorted(self.train.iterdir()))
        folder.mkdir()
        for index in range(20):
            mosaic = Image.new("RGB", (WIDTH, HEIGHT))
            for corner in itertools.product(range(0, WIDTH, 480), range(0, HEIGHT, 320)):
                photo = Image.open(next(photos)).convert("RGB")
                mosaic.paste((photo.rotate(90, expand=True) if photo.height > photo.width else photo), corner)
            mosaic.save(folder / f"{index:04d}.png", compress_level=3)
        return folder

    @cached_property
    def sub_images(self) -> Path:
        """The large images, cropped as BasicSR recommends: 480 pixels square, every 240."""
        folder = self.scratch / "sub-images"
        folder.mkdir()
        for file in sorted(self.large.iterdir())[:6]:  # Its speed does not depend on their number.
            pixels = np.asarray(Image.open(file))
            for top, left in itertools.product(range(0, HEIGHT - 479, 240), range(0, WIDTH - 479, 240)):
                part = Image.fromarray(pixels[top : top + 480, left : left + 480])
                part.save(folder / f"{file.stem}-{top}-{left}.png", compress_level=3)
        return folder

    def pipeline(self, network: dict[str, int], **settings: object) -> Pipeline:
        """The paper's denoising at batch 16 and patch 48, with our default recipe. In a key, __ stands for a dot."""
        own = {
            "data": {"train": str(self.train), "validation": str(self.validation), "pool": "2GB"},
            "network": network,
            "method.groups": 1,
            "base.learning_rate": None,
            "adaptation": {"learning_rate": None, "schedule": "path"},
            "training.validations": 0,
            "evaluation.validation_crop": 160,
        }
        changes = {key.replace("__", "."): value for key, value in settings.items()}
        return resolve(load_pipeline("denoise", override(own, changes)))


def new_network(pipeline: Pipeline) -> nn.Module:
    torch.manual_seed(pipeline.seed)
    return NETWORKS.resolve(pipeline.network).build()


def steps_per_second(model: nn.Module, pipeline: Pipeline) -> float:
    """The speed of the real training loop, with its data, after the first fifth of the steps."""
    times: list[tuple[int, float]] = []

    def note(event: object) -> None:
        if isinstance(event, Progress) and event.metrics:  # The device has caught up.
            times.append((event.step, time.perf_counter()))

    workers = Workers(pipeline.resources.gpus_per_worker)
    train(model, TASKS.resolve(pipeline.task), splits_of(pipeline).train, pipeline, workers, report=note)
    (first, start), (last, stop) = times[len(times) // 5], times[-1]
    return (last - first) / (stop - start)


def validation_psnr(network: nn.Module, pipeline: Pipeline) -> float:
    device = next(network.parameters()).device
    return measure_base(network, evaluators(pipeline, splits_of(pipeline), network.traits, device)["validation"])[
        "psnr"
    ]


def show(measure: str, ours: float, theirs: float, unit: str, ratio: float | None = None) -> None:
    print(f"{measure}: {ours:.4g} against {theirs:.4g} {unit}, {ratio or ours / theirs:.2f}×", flush=True)
