"""Finding the images that two sets share."""

from collections import defaultdict

import numpy as np

from ftn_platform.data.shard_format import Entry, ImageSet
from ftn_platform.images import Picture, decode

_CELLS, _SAMPLES = 6, 16
# How far the grey values of a copy may be from the original's, in 8-bit steps.
_MAX_RMS, _MAX_ANYWHERE = 2, 24
# The standard deviation of a blank page, which allows for the grain of paper.
_MAX_BLANK = 4


def thumbnail(pixels: np.ndarray) -> str:
    """The mean grey value of each cell in a coarse grid, from a sample of its pixels."""
    rows, columns = (np.linspace(0, side - 1, _CELLS * _SAMPLES).astype(int) for side in pixels.shape[:2])
    values = Picture(pixels[np.ix_(rows, columns)]).eight_bit(1)
    return values.reshape(_CELLS, _SAMPLES, _CELLS, _SAMPLES).mean((1, 3)).round().astype(np.uint8).tobytes().hex()


def duplicates(ones: ImageSet, others: ImageSet) -> list[Entry]:
    """The entries of `others` that are in `ones` too, except for blank ones, which any two sets may share.

    Equal pixels are not enough to look for: JPEG decoders round differently, so a test set that was
    published as PNG differs a little from the JPEG files it was made from.
    """
    digests = {entry.digest for entry in ones.entries}
    by_size = defaultdict(list)
    for entry in ones.entries:
        by_size[entry.height, entry.width].append(entry)
    cells = {size: np.stack([_cells(entry) for entry in entries], axis=1) for size, entries in by_size.items()}

    def has_lookalike(entry: Entry) -> bool:
        if (size := (entry.height, entry.width)) not in cells:
            return False
        mine = _cells(entry)
        near = np.flatnonzero(abs(cells[size][0] - mine[0]) <= 1)  # One cell rules most images out.
        gaps = abs(cells[size][:, near] - mine[:, None])
        if not (gaps <= 1).all(axis=0).any():
            return False
        nearest = by_size[size][near[np.square(gaps, dtype=int).sum(axis=0).argmin()]]
        return _alike(grey(ones, nearest), grey(others, entry))

    shared = [entry for entry in others.entries if entry.digest in digests or has_lookalike(entry)]
    if len(shared) == len(others):  # If every image is shared, blank ones count too.
        return shared
    distinct = {entry.digest: entry for entry in shared}
    blank = {digest for digest, entry in distinct.items() if _is_blank(others, entry)}
    return [entry for entry in shared if entry.digest not in blank]


def grey(images: ImageSet, entry: Entry) -> np.ndarray:
    """The 8-bit grey values of `entry`, as floats of shape (H, W)."""
    ((_, content),) = images.subset([entry])
    return decode(content, entry.name).eight_bit(1)[..., 0].astype(np.float32)


def _is_blank(images: ImageSet, entry: Entry) -> bool:
    return bool(_cells(entry).std() <= _MAX_BLANK and grey(images, entry).std() <= _MAX_BLANK)


def _cells(entry: Entry) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(entry.thumbnail), np.uint8).astype(np.int16)


def _alike(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two images are near-equal, also relative to their contrast, as any two plain images are close."""
    gap = abs(one - other)
    return bool(gap.max() <= _MAX_ANYWHERE and np.sqrt(np.square(gap).mean()) < min(_MAX_RMS, one.std() / 20))
