"""The level estimator: a small perceptron on a patch's band energies, which gives a level and its uncertainty."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, gelu, max_pool2d

from ftn_platform.errors import UserError
from ftn_platform.images import Picture, invisible, to_tensor
from ftn_platform.tasks.jpeg import to_ycbcr

PATCH, MIN_PATCH = 48, 16

Restore = Callable[[Tensor], Tensor] | None
"""The base network, where a degradation looks so like texture that only its output tells the two apart."""

# Below the lowest quantile of energy, which a larger blank share of a patch would set to zero.
_MAX_BLANK = 0.05
_OCTAVES = 3
_ENERGY_QUANTILES = (0.1, 0.5, 0.9)
_HAAR = torch.tensor([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]] * 3).view(12, 1, 2, 2) / 2


@dataclass(frozen=True)
class Estimator:
    """It takes the same time for a picture of any size."""

    tensors: dict[str, Tensor]
    """The features' `mean` and `deviation`, each layer's `weight.N` and `bias.N`, and the `range` of levels."""

    def predict(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each patch's position in the range, and the logarithm of its expected error."""
        x = (features - self.tensors["mean"]) / self.tensors["deviation"]
        for index in range(3):
            x = (gelu(x) if index else x) @ self.tensors[f"weight.{index}"] + self.tensors[f"bias.{index}"]
        return x[:, 0], x[:, 1].clamp(min=-4.5)

    @torch.no_grad()
    def __call__(self, picture: Picture, channels: int, restore: Restore) -> float:
        """A quantile over patches, weighted by their certainty, since texture hides a degradation.

        It is above the median, as too low a level loses more than one that is as much too high. Noise is in every
        patch and texture is not, so the cleanest patches bound it. With `restore` they cannot, and their certainty
        counts for less: the task's own JPEG has erased the noise in flat patches.
        """
        patches = _patches(picture, 8 if restore else 16)
        patches = patches.expand(-1, 3, -1, -1) if channels == 3 else patches.transpose(0, 1).flatten(0, 1)[:, None]
        positions, log_errors = self.predict(features(patches, restore))
        weights = np.exp(-(1 if restore else 3) * log_errors.numpy())
        low, high = np.quantile(positions, (0.1, 0.85), weights=weights, method="inverted_cdf").tolist()
        start, stop = self.tensors["range"].tolist()
        level = level_at(max(high if restore else min(high, 1.18 * low), 0), start, stop)
        return round(level, 3 - math.floor(math.log10(abs(stop - start))))


def level_at(position: float, start: float, stop: float) -> float:
    """Positions lie closest together at `start`, where a small error in the level matters most."""
    return start + (stop - start) * position**2


@torch.no_grad()
def features(patches: Tensor, restore: Restore) -> Tensor:
    if restore is None:
        return _statistics(patches)
    restored = restore(patches).nan_to_num().clamp(0, 1)
    removed = to_ycbcr((restored - patches).expand(-1, 3, -1, -1))[..., 4:-4, 4:-4].square().mean(dim=(2, 3))
    return torch.cat([_statistics(patches), _statistics(restored), removed.add(1e-7).log()], dim=1)


def _statistics(patches: Tensor) -> Tensor:
    """Per patch: quantiles of the local energy in each Haar band, its tones, and how blocky it is."""
    patches = patches.expand(-1, 3, -1, -1)
    planes = to_ycbcr(patches)
    luma, parts = planes[:, 0], []
    for _ in range(_OCTAVES):
        bands = conv2d(planes, _HAAR, stride=2, groups=3).unflatten(1, (3, 4))
        planes, energy = bands[:, :, 0] / 2, bands[:, :, 1:].square()
        energy = torch.cat([energy[:, 0], energy[:, 1:].mean(dim=1)], dim=1)
        window = min(4, energy.shape[2])
        local = avg_pool2d(energy, window, max(window // 2, 1))
        # An edge fills only one of the two directions.
        local = torch.cat([local[:, 0::3].minimum(local[:, 1::3]), local[:, 2::3]], dim=1).flatten(2).sort().values
        parts.append(local[..., [round(share * (local.shape[2] - 1)) for share in _ENERGY_QUANTILES]].add(1e-6).log())
    for dim in (1, 2):
        steps = luma.diff(dim=dim).abs().mean(dim=3 - dim) + 1e-4
        phases = torch.stack([steps[:, phase::8].mean(dim=1) for phase in range(8)], dim=1)
        parts.append((phases.amax(dim=1) / phases.median(dim=1).values).log())
    parts += [patches.mean(dim=(2, 3)).sort().values, luma.std(dim=(1, 2)).add(1e-3).log()]
    parts += [part.float().mean(dim=(1, 2, 3)) for part in (patches <= 0.01, patches >= 0.99)]
    return torch.cat([part.reshape(len(patches), -1) for part in parts], dim=1)


def _patches(picture: Picture, per_side: int) -> Tensor:
    """A grid of patches. Blank and invisible parts say nothing about the rest, so patches without any are preferred."""
    pixels, hidden = picture.pixels, invisible(picture)
    if hidden is not None:
        rows, columns = (np.flatnonzero(~hidden.all(axis=axes)) for axes in ((1, 2), (0, 2)))
        box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        pixels, hidden = pixels[box], hidden[box]
    height, width, _ = pixels.shape
    if (side := min(PATCH, height // 8 * 8, width // 8 * 8)) < MIN_PATCH:
        raise UserError(f"Estimating the level takes {MIN_PATCH}×{MIN_PATCH} visible pixels. Give it as a number.")
    tops, lefts = (
        np.linspace(0, length - side, min(2 * length // side - 1, per_side), dtype=int) for length in (height, width)
    )
    windows = [np.s_[top : top + side, left : left + side] for top in tops for left in lefts]
    if hidden is not None:
        fewest = min(hidden[window].sum() for window in windows)
        windows = [window for window in windows if hidden[window].sum() == fewest]
    patches = torch.cat([to_tensor(pixels[window]) for window in windows])
    spread = max_pool2d(patches, 8, 4) + max_pool2d(-patches, 8, 4)
    blank = (spread == 0).all(dim=1).float().mean(dim=(1, 2))
    return patches[blank <= max(blank.min().item(), _MAX_BLANK)]
