"""Groups of similar images, such as the frames of a clip or the crops of a photo.

Names and the manifest's thumbnails propose which images belong together, and a few decoded ones confirm it.
A group is found only when it is asked for, so few images are decoded however large the set is.
"""

import bisect
import itertools
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from ftn_platform.data.duplicates import grey
from ftn_platform.data.shard_format import ImageSet

# A name before its last number, and before its last two, as in photo_12 and photo_x64_y128.
_COUNTERS = (re.compile(r"(|.*\D)(\d+)"), re.compile(r"(.*[_ -])[a-z]{0,3}(\d+)(?:[_ -][a-z]{0,3}|[a-z])(\d+)"))
# What comes before the number in names that say what they are. BasicSR's sub-images end in _s001.
_PART = re.compile(r"(?:_s|(?<![a-z])(?:crop|patch|tile|frame)[_ -]?)$")
# A numbered series with more of the set than this is the set's own numbering, and not one photo or clip.
_WHOLE_SET = 0.9
_MAX_CROP_AREA = 1024**2
# The gap between the thumbnails of images that may be similar: a share of their contrast, plus 8-bit steps.
_NEAR_SHARE, _NEAR_STEPS = 0.3, 2
_SKETCH_SIDE = 128
_EDGES = (0, 1, -2, -1)


@dataclass
class _Run:
    """Images with consecutive numbers, which may be the parts of one photo or clip."""

    members: list[int]
    named_as_parts: bool
    checked: bool = False


class Groups:
    """The groups among `images`. Images with equal pixels count as one."""

    def __init__(self, images: ImageSet) -> None:
        self._entries = entries = list({entry.digest: entry for entry in images.entries}.values())
        self._index = {entry.digest: index for index, entry in enumerate(entries)}
        thumbnails = np.frombuffer(bytes.fromhex("".join(entry.thumbnail for entry in entries)), np.uint8)
        self._cells = thumbnails.reshape(len(entries), -1).astype(np.float32)
        self._means = self._cells.mean(axis=1)
        self._radii = _NEAR_SHARE * self._cells.std(axis=1) + _NEAR_STEPS
        self._sizes = np.array([entry.height << 32 | entry.width for entry in entries])
        self._sketch = lru_cache(256)(lambda index: _Sketch.of(grey(images, entries[index])))
        self._runs = [self._find_runs(counter) for counter in _COUNTERS]
        self._ungrouped = np.ones(len(entries), bool)
        self._groups: dict[int, frozenset[str]] = {}

    def of(self, digest: str) -> frozenset[str]:
        """The digests in the group of this image, its own included."""
        if (first := self._index[digest]) not in self._groups:
            members = self._grow(first)
            self._groups |= dict.fromkeys(members, frozenset(self._entries[index].digest for index in members))
        return self._groups[first]

    def _grow(self, first: int) -> list[int]:
        """Follows similarity from image to image, as the two ends of a clip need not be alike."""
        members: list[int] = []
        searched = np.zeros_like(self._ungrouped)

        def add(found: list[int]) -> None:
            members.extend(index for index in found if self._ungrouped[index])
            self._ungrouped[found] = False

        add([first])
        for member in members:
            for runs in self._runs:
                if (run := runs.get(member)) and not run.checked:
                    run.checked = True
                    add(run.members if run.named_as_parts or self._is_continuous(run, member) else [])
            if not searched[member]:
                near, gaps = self._near(member)
                searched[near[gaps <= self._radii[member] / 2]] = True  # They would find much the same images.
                add(self._confirmed(member, near[self._ungrouped[near]].tolist()))
        return members

    def _find_runs(self, counter: re.Pattern[str]) -> dict[int, _Run]:
        """Each image's run. A series is cut where the size changes and, unless it may be crops, the thumbnail."""
        series = defaultdict(list)
        for index, entry in enumerate(self._entries):
            if match := counter.fullmatch(entry.name.rpartition(".")[0].lower()):
                prefix, *numbers = match.groups()
                series[prefix].append((tuple(map(float, numbers)), index))
        runs: dict[int, _Run] = {}
        for prefix, numbered in series.items():
            if len(numbered) < 2:
                continue
            order = [index for _, index in sorted(numbered)]
            is_part = len(order) <= _WHOLE_SET * len(self._entries)
            named = is_part and _PART.search(prefix) is not None
            before, after = np.array(order[:-1]), np.array(order[1:])
            cuts = self._sizes[before] != self._sizes[after]
            if not (is_part and self._entries[order[0]].area <= _MAX_CROP_AREA):
                cuts |= _rms(self._cells[before] - self._cells[after], axis=1) > self._radii[before]
            starts = [] if named else (np.flatnonzero(cuts) + 1).tolist()
            for start, stop in itertools.pairwise([0, *starts, len(order)]):
                if stop - start > 1:
                    runs |= dict.fromkeys(order[start:stop], _Run(order[start:stop], named))
        return runs

    def _is_continuous(self, run: _Run, member: int) -> bool:
        """Whether neighbours around `member` overlap or adjoin. Some never do, as at the end of a row of crops."""
        start = max(min(run.members.index(member) - 1, len(run.members) - 5), 0)
        sketches = map(self._sketch, run.members[start : start + 5])
        return any(one.overlaps(other) or one.adjoins(other) for one, other in itertools.pairwise(sketches))

    def _near(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The images of this one's size whose thumbnails are near its own, nearest first, and their gaps."""
        radius = self._radii[index]
        # Thumbnails differ by at least as much as their means, which rules most images out.
        others = np.flatnonzero((abs(self._means - self._means[index]) <= radius) & (self._sizes == self._sizes[index]))
        gaps = _rms(self._cells[others] - self._cells[index], axis=1)
        near = np.flatnonzero(gaps <= radius)
        near = near[gaps[near].argsort(kind="stable")]
        return others[near], gaps[near]

    def _confirmed(self, index: int, near: list[int]) -> list[int]:
        """Those of `near` that show the same as this image. They come first, so a bisection finds where they end."""

        def differs(other: int) -> bool:
            return not self._sketch(index).overlaps(self._sketch(other))

        return near[: bisect.bisect(near, False, lo=1, key=differs)] if near and not differs(near[0]) else []


@dataclass(frozen=True)
class _Sketch:
    """A small summary of an image, for comparing it with another of the same size."""

    small: np.ndarray
    """Its grey values, shrunk."""
    edges: tuple[np.ndarray, np.ndarray]
    """Its first two and last two rows, and those columns, at full size."""

    @classmethod
    def of(cls, pixels: np.ndarray) -> Self:
        down, across = (-(-side // _SKETCH_SIDE) for side in pixels.shape)
        rows, columns = pixels.shape[0] // down, pixels.shape[1] // across
        small = pixels[: rows * down, : columns * across].reshape(rows, down, columns, across).mean((1, 3))
        return cls(small, (pixels.take(_EDGES, 0, mode="wrap"), pixels.take(_EDGES, 1, mode="wrap").T))

    def overlaps(self, other: Self) -> bool:
        """Whether the two are nearly equal, or have the same detail in a fifth of their area under some shift."""
        if _rms(self.small - other.small) < self.small.std() / 10:
            return True
        if min(self.small.shape) < 16:
            return False
        mine, theirs = _detail(self.small), _detail(other.small)
        ones = np.ones_like(mine)
        area = _correlate(ones, ones)
        # The floor keeps plain areas, whose detail is only rounding, from matching.
        energies = (_correlate(mine**2, ones) + area / 400) * (_correlate(ones, theirs**2) + area / 400)
        enough = area >= mine.size / 5
        similarity = _correlate(mine, theirs)[enough] / np.sqrt(energies[enough])
        # A small area matches by chance more easily.
        return bool((similarity > 1 - 0.25 * np.minimum(area[enough] / 4000, 1)).any())

    def adjoins(self, other: Self) -> bool:
        """Whether `other` carries on below this image or to its right."""
        return any(_is_seamless(*mine[2:], *theirs[:2]) for mine, theirs in zip(self.edges, other.edges, strict=True))


def _is_seamless(inner: np.ndarray, last: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether four neighbouring lines of pixels change no more in the middle than beside it, and share detail there."""
    gap, beside = _rms(last - first), (_rms(inner - last) + _rms(first - second)) / 2
    if len(last) < 32 or gap >= min(1.5 * beside, 0.6 * last.std()):
        return False
    mine, theirs = np.diff(last), np.diff(first)
    return bool((mine * theirs).mean() > 0.3 * _rms(mine) * _rms(theirs))


def _detail(pixels: np.ndarray) -> np.ndarray:
    """A smoothed mixed derivative. It ignores horizons, borders and lines of text, which unrelated images share."""
    for _ in range(2):
        pixels = (pixels[:-3] + pixels[1:-2] - pixels[2:-1] - pixels[3:]).T / 4
    return pixels.astype(np.float64)


def _correlate(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The sum of products under every shift."""
    shape = (2 * _SKETCH_SIDE,) * 2 if max(one.shape) > _SKETCH_SIDE // 2 else (_SKETCH_SIDE,) * 2
    return np.fft.irfft2(np.fft.rfft2(one, shape) * np.fft.rfft2(other, shape).conj(), shape)


def _rms(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    return np.sqrt(np.square(values).mean(axis=axis))
