"""A user's own batches and loss, in the forms that the training loop and calibration take."""

import hashlib
import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Evaluation, Pair
from ftn_platform.data import write_shards
from ftn_platform.data.shard_format import holds_shards
from ftn_platform.errors import UserError
from ftn_platform.images import Picture, encode, to_pixels
from ftn_platform.networks import Traits, clone
from ftn_platform.tasks import Criterion

_MAX_FIXED_LEVELS = 16
# Calibration looks at this many batches, or this many bytes of them.
_MAX_BATCHES, _MAX_BYTES = 256, 500_000_000


class Batch(NamedTuple):
    degraded: Tensor
    clean: Tensor
    levels: list[float]
    """One for each image."""


def checked(loader: Iterable[Any], traits: Traits, ends: tuple[float, float]) -> Iterator[Batch]:
    """One pass over a loader of (degraded, clean, level)."""
    low, high = sorted(ends)
    for item in loader:
        if not (isinstance(item, Sequence) and len(item) == 3 and all(map(_is_images, item[:2]))):
            raise UserError(
                "A loader must give (degraded, clean, level): two float tensors of the shape (B, C, H, W) in [0, 1], "
                "and a number, or one for each image. Wrap a Dataset in a DataLoader."
            )
        degraded, clean, level = item
        count, _, height, width = degraded.shape
        shapes = [(count, traits.colours, scale * height, scale * width) for scale in (1, traits.scale)]
        if [degraded.shape, clean.shape] != shapes:
            raise UserError(
                f"The loader gave the shapes {tuple(degraded.shape)} and {tuple(clean.shape)}, and this network "
                f"needs {shapes[0]} and {shapes[1]}."
            )
        if height % traits.padding or width % traits.padding:
            raise UserError(f"The loader gave {width}×{height} pixels. Give multiples of {traits.padding}.")
        # Six digits undo float32's rounding, which would put 0.1 beyond a range that ends there.
        levels = [float(f"{each:.6g}") for each in torch.as_tensor(level, dtype=torch.float64).flatten().tolist()]
        if len(levels) not in (1, count):
            raise UserError(f"The loader gave {len(levels)} levels for {count} images. Give one, or one for each.")
        if outside := [each for each in levels if not low <= each <= high]:
            raise UserError(f"The loader gave level {outside[0]:g}. Keep to {low:g} to {high:g}, or change `levels`.")
        yield Batch(degraded.detach().float(), clean.detach().float(), levels * (count // len(levels)))


def _is_images(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.ndim == 4 and value.numel() > 0


def repeated(one_pass: Callable[[], Iterator[Batch]]) -> Iterator[Batch]:
    while True:
        if (first := next(batches := one_pass(), None)) is None:
            raise UserError("The loader has run out of batches. Give one that can start again, or lower `steps`.")
        yield from itertools.chain([first], batches)


def first_batches(batches: Iterator[Batch]) -> list[Batch]:
    taken, size = [], 0
    for degraded, clean, levels in itertools.islice(batches, _MAX_BATCHES):
        taken.append(Batch(degraded.to("cpu", copy=True), clean.to("cpu", copy=True), levels))
        if (size := size + degraded.nbytes + clean.nbytes) > _MAX_BYTES:
            break
    return taken


def store_pairs(
    batches: Sequence[Batch], ends: tuple[float, float], options: Evaluation, shards: UPath
) -> tuple[UPath, list[Pair]]:
    """Shards some images of each level as 8-bit pairs. Returns their folder below `shards`, and `task.pairs`.

    A loader with many different levels has each rounded to the nearest of `evaluation.levels` evenly spaced ones.
    """
    first, second = ends
    levels = {level for batch in batches for level in batch.levels}
    if len(levels) > _MAX_FIXED_LEVELS:
        levels = {round(first + (second - first) * n / (options.levels - 1), 9) for n in range(options.levels)}
    images = defaultdict[float, list[tuple[Tensor, Tensor]]](list)
    for batch in batches:
        for degraded, clean, level in zip(*batch, strict=True):
            images[min(levels, key=lambda known: abs(known - level))].append((degraded, clean))
    # With the second level alone, the `paired` task makes the lighter ones by blending.
    if (missing := set(ends) - images.keys()) and not (images.keys() == {second} and 0 <= first < second):
        raise UserError(
            f"Calibration needs images at both of `levels`, and the loader gave none at {min(missing):g}. "
            "Add some, or calibrate on other images, which ftn.adapt takes as validation=."
        )
    pairs, digest = [], hashlib.sha256()
    with TemporaryDirectory() as scratch:
        for level in sorted(images, reverse=first > second):
            pairs.append(pair := Pair(level=level, degraded=f"{level:g}/degraded", clean=f"{level:g}/clean"))
            for index, sides in enumerate(images[level][: options.validation_images]):
                for folder, image in zip((pair.degraded, pair.clean), sides, strict=True):
                    content = encode(Picture(to_pixels(image[None])), ".png")
                    digest.update(folder.encode() + content)
                    Path(scratch, folder).mkdir(parents=True, exist_ok=True)
                    Path(scratch, folder, f"{index}.png").write_bytes(content)
        with storage.lock(target := shards / digest.hexdigest()[:16]):
            if not holds_shards(target):
                write_shards(scratch, target)
    return target, pairs


class OwnLoss(Criterion):
    """`loss(output, clean)`, which also gets the level if it has a parameter called `level`."""

    def __init__(self, loss: Callable[..., Tensor], device: torch.device) -> None:
        super().__init__()
        if not callable(loss):
            raise UserError("loss must be a function of (output, clean), such as torch.nn.functional.l1_loss.")
        function = clone(loss).to(device).requires_grad_(False).forward if isinstance(loss, nn.Module) else loss
        self._function = function  # Not a submodule, so that the loop changes neither its mode nor its weights.
        self._takes_level = not inspect.isbuiltin(function) and "level" in inspect.signature(function).parameters

    def forward(self, output: Tensor, clean: Tensor, level: Tensor) -> dict[str, Tensor]:
        loss = self._function(output, clean, **({"level": level} if self._takes_level else {}))
        if not (isinstance(loss, Tensor) and loss.requires_grad):
            raise UserError("loss must return a tensor that is computed from the output, with its gradient.")
        return {"loss": loss.mean()}
