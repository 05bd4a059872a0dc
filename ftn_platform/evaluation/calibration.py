"""All that a trained dial learns about levels: the α for each, the way down to Off, and how to estimate one."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from ftn_platform.data import Entry, ImageSet
from ftn_platform.evaluation.alpha_sweep import AlphaSweep, Report
from ftn_platform.evaluation.evaluator import Evaluator
from ftn_platform.images import quantise
from ftn_platform.inference import Dial
from ftn_platform.inference.estimator import MIN_PATCH, PATCH, Estimator, features, level_at
from ftn_platform.tasks import Restoration, jpeg

MAX_BATCHES = 256

_FADE_SHARES = (0.125, 0.25, 0.5)
_BATCH, _IMAGES, _CROP, _WIDTH = 16, 48, 384, 64


def calibrate(
    dial: Dial, evaluator: Evaluator, levels: int, alphas: int, training: ImageSet, batches: int = MAX_BATCHES
) -> Report:
    """Gives `dial` its task, calibration and estimator, and returns its α-sweep on the evaluator's images.

    `levels` and `alphas` are the sizes of the grid. The estimator learns from `batches` of patches of `training`.
    """
    dial.task, sweep = evaluator.task, AlphaSweep(dial, evaluator, alphas)
    dial.calibration = sweep.calibrate(levels).model_copy(update={"fade": _fade(dial, evaluator)})
    step = math.ceil(len(training) / _IMAGES)
    examples = replace(evaluator, images=training.subset(training.entries[::step]), extra=(), crop=_CROP)
    dial.estimator = _fit_estimator(dial, replace(examples, device=torch.device("cpu")), min(batches, MAX_BATCHES))
    return sweep.report(dial.calibration)


@torch.no_grad()
def _fade(dial: Dial, evaluator: Evaluator) -> tuple[tuple[float, float], ...]:
    """For levels between Off and the dial, the α whose blend with the input has the least squared error."""
    task, off_alpha = evaluator.task, dial.off_alpha
    if off_alpha is None or not isinstance(task, Restoration) or task.off_level != task.level_range[0]:
        return ()
    end = max(round(off_alpha) - 1, 0)
    if not (distance := task.levels[end] - task.off_level):
        return ()
    network, levels = dial.at(end), [task.off_level + share * distance for share in _FADE_SHARES]

    def best_weights(image: tuple[Entry, bytes]) -> list[float]:
        clean, weights = evaluator.clean(*image), []
        for level in levels:
            degraded = evaluator.degraded(clean, image[0], level)
            change = evaluator.output(network, degraded) - degraded
            weights.append(((change * (clean - degraded)).sum() / change.square().sum().clamp(min=1e-9)).item())
        return weights

    weights = np.maximum.accumulate(np.mean(list(evaluator.gather(best_weights, evaluator.images)), axis=0).clip(0, 1))
    return tuple(zip(levels, (off_alpha + weights * (end - off_alpha)).round(3).tolist(), strict=True))


@torch.enable_grad()
def _fit_estimator(dial: Dial, evaluator: Evaluator, batches: int) -> Estimator | None:
    """Maximises the likelihood of each patch's level under a Laplace distribution."""
    generator, task = torch.Generator().manual_seed(0), evaluator.task
    if not isinstance(task, Restoration):
        return None
    examples = [(features(x, dial.restore_patches), y) for x, y in _examples(evaluator, task, batches, generator)]
    if not examples:
        return None
    inputs, targets = map(torch.cat, zip(*examples, strict=True))
    learned, sizes = {}, (inputs.shape[1], _WIDTH, _WIDTH, 2)
    for index in range(3):
        learned[f"weight.{index}"] = (
            torch.randn(sizes[index : index + 2], generator=generator) / (3 * sizes[index]) ** 0.5
        )
        learned[f"bias.{index}"] = torch.zeros(sizes[index + 1])
    fixed = {"mean": inputs.mean(dim=0), "deviation": inputs.std(dim=0) + 0.01, "range": torch.tensor(_range(task))}
    optimiser = torch.optim.AdamW([each.requires_grad_() for each in learned.values()], weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=(steps := 100 + 6 * batches))
    for chosen in torch.randint(len(inputs), (steps, 256), generator=generator):
        positions, log_errors = Estimator(fixed | learned).predict(inputs[chosen])
        optimiser.zero_grad()
        ((positions - targets[chosen]).abs() / log_errors.exp() + log_errors).mean().backward()
        optimiser.step()
        schedule.step()
    return Estimator(fixed | {name: each.detach() for name, each in learned.items()})


def _range(task: Restoration) -> tuple[float, float]:
    """From no degradation to the level that is furthest from it."""
    return float(task.off_level), float(max(task.level_range, key=lambda level: abs(level - task.off_level)))


def _examples(
    evaluator: Evaluator, task: Restoration, batches: int, generator: torch.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of degraded patches, with their levels' positions. Like users' files, some are JPEG and some grey."""
    images = [(entry, evaluator.clean(entry, content)) for entry, content in evaluator.images]
    side = min(PATCH, max(min(clean.shape[2:]) for _, clean in images) // task.scale // 8 * 8)
    if not task.folders:  # Downscaled photos have the dense texture that is most easily taken for noise.
        images += [(entry, avg_pool2d(clean, n, ceil_mode=True)) for entry, clean in images for n in (2, 3)]
    images = [(entry, clean) for entry, clean in images if min(clean.shape[2:]) >= side * task.scale]
    pairs: dict[float, list[tuple[Tensor, ...]]] = {
        pair.level: [
            (x, evaluator.degraded(x, each, pair.level)) for each, x in images if evaluator.has(each, pair.level)
        ]
        for pair in task.folders
    }
    random, (start, stop) = np.random.default_rng(0), _range(task)

    def crop(clean: Tensor, *degraded: Tensor) -> list[Tensor]:
        top, left = (random.integers(length // task.scale - side + 1) for length in clean.shape[2:])
        scaled = [(clean, task.scale), *((each, 1) for each in degraded)]
        return [x[..., n * top : n * (top + side), n * left : n * (left + side)] for x, n in scaled]

    for index in range(batches * (side >= MIN_PATCH)):
        position = max(1.25 * (index + 0.5) / batches - 0.25, 0)
        level = task.nearest_level(level_at(position, start, stop))
        sources = pairs.get(task.pair_level(level)) or [(clean,) for _, clean in images]
        chosen = (crop(*sources[each]) for each in random.integers(len(sources), size=_BATCH))
        clean, *degraded = map(torch.cat, zip(*chosen, strict=True))
        if degraded:
            patches = task.from_pair(clean, degraded[0], level)
        elif pairs and level != start:
            continue
        else:
            clean = clean if pairs else quantise(task.augment(_varied(clean, generator), generator))
            patches = task.shrunk(clean) if level == start else task.degrade(clean, level, generator)
        if not task.compresses:
            # Strong compression would erase a weak degradation, and leave texture as the only sign of it.
            lowest = 35 if level == start else max(35, round(100 - 130 * position))
            patches = jpeg.sometimes(patches, 0.5, (lowest, 100), generator)
        patches[0] = jpeg.to_ycbcr(patches[:1])[0, :1]
        yield patches, torch.full((_BATCH,), abs((level - start) / (stop - start)) ** 0.5)


def _varied(clean: Tensor, generator: torch.Generator) -> Tensor:
    """With random contrast and brightness, and some with a texture like grass, so that a few photos stand for many."""
    contrast, brightness, roughness, slope = torch.rand(4, len(clean), 1, 1, 1, generator=generator)
    mean, size = clean.mean(dim=(1, 2, 3), keepdim=True), clean.shape[2:]
    varied = (clean - mean) * (0.3 + 1.2 * contrast) + mean + 0.5 * (brightness - 0.5)
    octaves = (torch.randn(len(clean), 1, *(side >> n for side in size), generator=generator) for n in range(4))
    texture = sum(interpolate(x, size, mode="bilinear") * (0.6 + slope) ** n for n, x in enumerate(octaves))
    return (varied * (1 + texture * (roughness - 0.65).clamp(min=0) * 0.7)).clamp(0, 1)
