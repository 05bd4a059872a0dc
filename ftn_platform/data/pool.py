"""The pool: a bounded buffer of decoded images, from which batches of patches are cropped on the device."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ftn_platform.config import Data
from ftn_platform.data.pairs import PairedSet
from ftn_platform.data.shard_format import Entry, ImageSet
from ftn_platform.errors import UserError
from ftn_platform.images import decode

_SLOTS = 8
# How often a pixel is drawn, on average, while it is in the pool. Below the range decoding would
# dominate a short run; above it a long run would dwell on part of the set.
_REUSE = (0.25, 4.0)


def check_pool(images: ImageSet, data: Data, channels: int) -> None:
    """Refuses a pool that can neither hold the set nor stream it."""
    largest = max(images.entries, key=lambda entry: entry.area)
    needed = channels * min(2 * largest.area, sum(entry.area for entry in images.entries))
    if isinstance(images, PairedSet):
        needed *= 2 * len(images.partners)
    if data.pool < needed:
        raise UserError(f"data.pool is too small for {largest.name}. Set it to {needed // 10**6 + 1}MB or more.")


def fits_pool(images: ImageSet, data: Data, channels: int) -> bool:
    """Whether every phase holds all its training images at once. If so, the batches do not depend on `data.pool`."""
    if not isinstance(images, PairedSet):
        return channels * sum(entry.area for entry in images.entries) <= data.pool
    # An adaptation divides the pool among all levels but the base's, which may be either end.
    share = data.pool // max(len(images.partners) - 1, 1)
    areas = (sum(entry.area for entry in images.at(level).entries) for level in images.partners)
    return 2 * channels * max(areas) <= share


class Pool:
    """Batches of randomly cropped, flipped and transposed patches.

    A set that fits is decoded once. A larger one is split into chunks that stream through a ring buffer:
    every few steps, a chunk decoded in the background replaces the oldest. What the pool holds
    depends on the step and never on timing, so `batch` is a pure function of its step.

    The pairs of one level are held as one image with the clean channels and then the degraded ones, whose
    pixels are repeated if they are fewer. So both get the same crop and flips.
    """

    def __init__(
        self, images: ImageSet, data: Data, channels: int, steps: int, seed: int, device: torch.device
    ) -> None:
        check_pool(images, data, channels)
        self._data, self._seed, self._device = data, seed, device
        self._paired, self._grid = (True, images.scale) if isinstance(images, PairedSet) else (False, 1)
        self._channels = channels = 2 * channels if self._paired else channels
        areas = [entry.area for entry in images.entries]
        capacity = data.pool // channels
        self._slot_area = sum(areas) if sum(areas) <= capacity else max(capacity // _SLOTS, max(areas))
        self._chunks = _split_into_chunks(images, self._slot_area)
        self._slots = 1 if len(self._chunks) == 1 else capacity // self._slot_area
        self._window = max(self._slots - 1, 1)

        # Within the limits on reuse, the run passes through the whole set at least once.
        least, most = (reuse * self._slot_area / (data.batch * data.patch**2) for reuse in _REUSE)
        one_pass = steps / (len(self._chunks) - self._window + 1)
        self._steps_per_chunk = max(int(min(max(one_pass, least), most)), 1)

        size = self._slots * self._slot_area * channels
        fits = device.type != "cuda" or size < torch.cuda.mem_get_info(device)[0] // 2
        self._pixels = torch.empty(size, dtype=torch.uint8, device=device if fits else "cpu")
        self._loader = ThreadPoolExecutor(1)
        self._loads: dict[int, Future[np.ndarray]] = {}
        self._window_start = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._loader.shutdown(cancel_futures=True)

    def batch(self, step: int) -> Tensor:
        """The patches of one step over all workers: float (B, C, P, P) in [0, 1], channels-last."""
        for load in self._loads.values():
            if load.done():
                load.result()  # Raises a background load's error now, and not when its images are due.
        window_start = step // self._steps_per_chunk if self._slots > 1 else 0
        if window_start != self._window_start:
            self._advance(window_start)
        plan = _upload(torch.from_numpy(self._draw(step)), self._pixels.device)[:, None, None]
        side = torch.arange(self._data.patch, device=self._pixels.device)
        offsets = plan[..., 0:1] * side[:, None, None] + plan[..., 1:2] * side[:, None] + plan[..., 2:]
        patches = self._pixels.index_select(0, offsets.flatten()).view(offsets.shape)
        return _upload(patches, self._device).permute(0, 3, 1, 2) / 255

    def _draw(self, step: int) -> np.ndarray:
        """Per patch: its stride down, its stride across, and each channel's first byte in the pool."""
        random = np.random.default_rng([self._seed, 0, step])
        count, patch, channels = self._data.batch, self._data.patch, self._channels
        chosen = np.searchsorted(self._cumulative, random.integers(self._cumulative[-1], size=count), "right")
        start, height, width = self._table[chosen].T
        top, left = (self._grid * random.integers((side - patch) // self._grid + 1) for side in (height, width))
        corner = start + top * width + left
        strides = np.stack([width, np.ones_like(width)], axis=1)
        flipped = random.random((count, 2)) < 0.5
        corner += (strides * flipped).sum(axis=1) * (patch - 1)
        strides = random.permuted(np.where(flipped, -strides, strides), axis=1)
        order = np.tile(np.arange(channels), (count, 1))
        if self._data.shuffle_colours and not self._paired:
            order = random.permuted(order, axis=1)
        return np.hstack([strides * channels, corner[:, None] * channels + order])

    def _advance(self, window_start: int) -> None:
        """Draws from the chunks at positions `window_start` onwards, and starts on the one after them."""
        self._loads = {
            position: self._loads.get(position) or self._loader.submit(self._load, position)
            for position in range(window_start, window_start + self._slots)
        }
        self._table = np.concatenate([self._loads[window_start + index].result() for index in range(self._window)])
        self._cumulative = np.cumsum(self._table[:, 1] * self._table[:, 2])
        self._window_start = window_start

    def _load(self, position: int) -> np.ndarray:
        """Fills a slot. Returns each image's first pixel in the pool, height and width."""
        epoch, index = divmod(position, len(self._chunks))
        chunk = self._chunks[np.random.default_rng([self._seed, 1, epoch]).permutation(len(self._chunks))[index]]
        areas = np.array([entry.area for entry in chunk.entries])
        starts = position % self._slots * self._slot_area + np.cumsum(areas) - areas
        places = dict(zip(chunk.entries, starts.tolist(), strict=True))

        def place(image: tuple[Entry, bytes]) -> None:
            entry, content = image
            pixels = torch.from_numpy(_pixels(chunk, entry, content, self._channels).reshape(-1))
            self._pixels.narrow(0, places[entry] * self._channels, entry.area * self._channels).copy_(pixels)

        with ThreadPoolExecutor(torch.get_num_threads()) as decoders:
            for images in chunk.by_shard():
                list(decoders.map(place, images))
        return np.array([(start, entry.height, entry.width) for entry, start in places.items()])


def _pixels(images: ImageSet, entry: Entry, content: bytes, channels: int) -> np.ndarray:
    if not isinstance(images, PairedSet):
        return decode(content, entry.name).eight_bit(channels)
    (level,) = images.partners
    clean, degraded = decode(content, entry.name).eight_bit(channels // 2), images.degraded(entry, level, channels // 2)
    rows, columns = (
        np.minimum(np.arange(clean.shape[side]) // images.scale, degraded.shape[side] - 1) for side in (0, 1)
    )
    return np.dstack([clean, degraded[np.ix_(rows, columns)]])


def _split_into_chunks(images: ImageSet, area: int) -> list[ImageSet]:
    """Runs of neighbouring images with at most `area` pixels each."""
    chunks: list[list[Entry]] = []
    room = 0
    for entry in images.entries:
        if entry.area > room:
            chunks.append([])
            room = area
        chunks[-1].append(entry)
        room -= entry.area
    return list(map(images.subset, chunks))


def _upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies `tensor` to `device`. It is pinned first, since only then is a copy to a GPU asynchronous."""
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")
