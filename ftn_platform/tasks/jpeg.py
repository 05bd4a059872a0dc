"""JPEG compression: by a real codec, and simulated for a batch on its device."""

import io
import math
from functools import cache

import numpy as np
import torch
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from ftn_platform.images import quantise

_RGB_TO_YCBCR = [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]


def encode(pixels: np.ndarray, quality: int) -> bytes:
    """With libjpeg's tables, and 4:2:0 chroma for a colour image."""
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, "JPEG", quality=quality)
    return file.getvalue()


def tables_of(file: bytes) -> np.ndarray:
    """A file's quantisation tables, luma first."""
    return np.array([table for _, table in sorted(JpegImageFile(io.BytesIO(file)).quantization.items())])


def to_ycbcr(images: Tensor) -> Tensor:
    """With the chroma centred on zero. A grey image is its own luma."""
    return _transform_colours(images, _constants(images.device)[0])


def to_rgb(images: Tensor) -> Tensor:
    return _transform_colours(images, _constants(images.device)[1])


def simulate(images: Tensor, quality: Tensor, subsampled: Tensor, offset: Tensor) -> Tensor:
    """`images` after JPEG, with a `quality` and a choice of 4:2:0 for each. The blocks start `offset` (y, x) early."""
    sizes, padded = images.shape[2:], to_ycbcr(quantise(images))
    for side, (size, shift) in enumerate(zip(sizes, offset, strict=True), 2):
        positions = torch.arange(16 * math.ceil((size + 15) / 16), device=images.device)
        padded = padded.index_select(side, (positions - shift).clamp(0, size - 1))
    quality = quality.view(-1, 1, 1, 1)
    scale = torch.where(quality < 50, 50 / quality, 2 - quality / 50)
    steps = (scale * _constants(images.device)[3]).round().clamp(1, 255) / 255
    result, chroma = _round_blocks(padded[:, :1] - 128 / 255, steps[:, :1]) + 128 / 255, padded[:, 1:]
    if images.shape[1] > 1:
        halved = interpolate(_round_blocks(avg_pool2d(chroma, 2), steps[:, 1:]), scale_factor=2, mode="bilinear")
        chroma = torch.where(subsampled.view(-1, 1, 1, 1), halved, _round_blocks(chroma, steps[:, 1:]))
        result = torch.cat([result, chroma], dim=1)
    for side, (size, shift) in enumerate(zip(sizes, offset, strict=True), 2):
        result = result.index_select(side, torch.arange(size, device=images.device) + shift)
    return quantise(to_rgb(result))


def sometimes(images: Tensor, share: float, qualities: tuple[int, int], generator: torch.Generator) -> Tensor:
    """Compresses about `share` of `images`, each at a random quality. Their blocks lie anywhere, as in a crop."""
    chosen, position, subsampled = torch.rand(3, len(images), generator=generator, device=generator.device).to(images)
    offset = torch.randint(16, (2,), generator=generator, device=generator.device).to(images.device)
    lowest, highest = qualities
    compressed = simulate(images, (lowest + position * (highest - lowest)).round(), subsampled < 0.75, offset)
    return torch.where(chosen.view(-1, 1, 1, 1) < share, compressed, images)


def _round_blocks(planes: Tensor, steps: Tensor) -> Tensor:
    """Rounds the DCT of each 8×8 block to multiples of `steps`."""
    dct, steps = _constants(planes.device)[2], steps.flatten(2)[:, :, None, None]
    blocks = planes.unflatten(3, (-1, 8)).unflatten(2, (-1, 8)).transpose(3, 4)
    rounded = (blocks.flatten(4) @ dct.T / steps).round() * steps @ dct
    return rounded.view(blocks.shape).transpose(3, 4).reshape(planes.shape)


def _transform_colours(images: Tensor, matrix: Tensor) -> Tensor:
    return images if images.shape[1] == 1 else (images.movedim(1, 3) @ matrix.T).movedim(3, 1)


@cache
def _constants(device: torch.device) -> list[Tensor]:
    """The two colour matrices, the DCT of a flattened block, and the quantisation tables at quality 50."""
    colours, index = torch.tensor(_RGB_TO_YCBCR), torch.arange(8)
    dct = torch.nn.functional.normalize(torch.cos(math.pi / 8 * index[:, None] * (index + 0.5)), dim=1)
    tables = torch.from_numpy(tables_of(encode(np.zeros((8, 8, 3), np.uint8), 50))).float().view(2, 8, 8)
    return [each.to(device) for each in (colours, colours.inverse(), torch.kron(dct, dct), tables)]
