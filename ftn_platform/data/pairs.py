"""Pairs of clean and degraded images at one or more levels, and matching them by their file names."""

import itertools
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import zip_longest
from pathlib import PurePosixPath

import numpy as np

from ftn_platform import storage
from ftn_platform.config import Pair
from ftn_platform.data.shard_format import Entry, ImageSet
from ftn_platform.errors import UserError
from ftn_platform.images import decode

# Words that say which side of a pair a file is on. `real` and `mean` are PolyU's, `normal` is LOL's.
_CLEAN = re.compile(
    r"hr|hq|gt|clean|mean|sharp|target|high|normal|norain|clear|ref|reference|groundtruth|orig|original"
)
_DEGRADED = re.compile(
    r"lr|lrbi|lq|noisy|noise|real|blur|blurry|blurred|input|low|rain|rainy|haze|hazy|degraded|compressed|bicubic"
)
# An enlargement, as in DIV2K's 0001x4 and 0001x4m, in baby_4x, and in RealSR's Canon_001_LR4.
_SCALE = re.compile(r"(?:x\d(?:[mdw]\d?)?|(?<=[_ -])\dx|(?<![a-z])lr\d)(?![^\W_])")
_NARROW = "Remove one, or choose with a pattern in task.pairs, such as 'photos/*_noisy.png'."

Names = dict[Entry, str]
"""Images with their paths inside their folder, less the suffix."""
Keys = dict[Entry, tuple[str, ...]]
Matches = list[tuple[list[Entry], list[Entry]]]
"""The degraded and the clean images of each key that has both."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PairedSet(ImageSet):
    """Its entries are the clean images."""

    partners: Mapping[float, Mapping[Entry, Entry]] = field(default_factory=dict, repr=False)
    """For each level, the degraded image of each clean one."""
    scale: int = 1

    @cached_property
    def fingerprint(self) -> str:
        digests = [
            [level, [(entry.digest, partners[entry].digest) for entry in self.entries if entry in partners]]
            for level, partners in self.partners.items()
        ]
        return storage.fingerprint(digests)

    def at(self, level: float) -> "PairedSet":
        """The pairs of one level."""
        partners = self.partners.get(level, {})
        entries = tuple(entry for entry in self.entries if entry in partners)
        return replace(self, entries=entries, partners={level: partners})

    def degraded(self, entry: Entry, level: float, channels: int) -> np.ndarray:
        """The 8-bit pixels of the partner of `entry`."""
        ((partner, content),) = self.subset([self.partners[level][entry]])
        return decode(content, partner.name).eight_bit(channels)


def pair_up(images: ImageSet, pairs: Sequence[Pair], scale: int, label: str) -> ImageSet:
    """The `pairs` among `images`, matched by their names."""
    if not pairs or isinstance(images, PairedSet):
        return images
    partners = {pair.level: match_names(images.entries, pair, scale, label) for pair in pairs}
    for one, other in itertools.combinations(pairs, 2):
        if one.degraded == one.clean == other.degraded == other.clean:
            raise UserError(
                f"Levels {one.level:g} and {other.level:g} both take all their images from {one.clean}, so they are "
                "the same. Choose each side with a pattern, such as 'photos/*_noisy.png' and 'photos/*_gt.png'."
            )
    entries = tuple(entry for entry in images.entries if any(entry in level for level in partners.values()))
    return PairedSet(images.folder, entries, images.cache, partners, scale)


def match_names(entries: Sequence[Entry], pair: Pair, scale: int, label: str) -> dict[Entry, Entry]:
    """The degraded image of each clean one in the folders of `pair`."""
    degraded, clean = (_inside(entries, folder, label) for folder in (pair.degraded, pair.clean))
    if degraded.keys() == clean.keys():
        degraded, clean = _two_sides(clean)
    else:  # One folder may be inside the other.
        degraded, clean = _outside(degraded, clean), _outside(clean, degraded)
    matches = _match(_as_written(degraded), _as_written(clean))
    if inexact := 2 * _score(matches)[0] <= len(degraded):
        matches = max(matches, *(_match(rule(degraded), rule(clean)) for rule in _RULES), key=_score)
    if not matches:
        raise UserError(
            f"No image in {pair.degraded} of {label} has the name of one in {pair.clean}: they start with "
            f"{min(degraded.values())} and {min(clean.values())}. "
            "Give the two images of a pair the same name, apart from a fixed start or end such as _noisy."
        )
    partners = dict(_one_pair(inputs, targets, scale) for inputs, targets in matches)
    if inexact:
        target, source = min(partners.items(), key=lambda item: item[0].name)
        log.info(
            "Level %g pairs %s with %s, and %d more alike.", pair.level, source.name, target.name, len(partners) - 1
        )
    if unmatched := sorted(
        entry.name for entry in degraded.keys() - {each for inputs, _ in matches for each in inputs}
    ):
        log.warning("Left out, as they have no clean image: %d, such as %s.", len(unmatched), unmatched[0])
    return partners


def _inside(entries: Sequence[Entry], place: str, label: str) -> Names:
    """The images in the folder `place` or, if there is none, those whose paths match it as a shell pattern."""
    root = PurePosixPath(place.replace("\\", "/"))
    start = "".join(f"{part}/" for part in root.parts)
    paths = {entry: entry.name.removeprefix("./") for entry in entries}
    found = [entry for entry, path in paths.items() if path.startswith(start)]
    if not found:
        found = [entry for entry, path in paths.items() if any(fnmatchcase(path, f"{root}{end}") for end in ("", "/*"))]
        start = re.split(r"[^/]*[*?\[]", str(root))[0]
    if not found:
        raise UserError(f"{label} has no images in {place}. The folders in task.pairs are paths inside it.")
    return {entry: paths[entry].removeprefix(start).rpartition(".")[0] for entry in found}


def _outside(names: Names, others: Names) -> Names:
    """`names` without `others`, unless that leaves none."""
    return {entry: name for entry, name in names.items() if entry not in others} or names


def _two_sides(names: Names) -> tuple[Names, Names]:
    """The degraded and the clean images of one folder. If most names do not say, each image is its own partner."""

    def cleanness(entry: Entry) -> int:
        words = _words(names[entry])
        marks = sum(bool(_CLEAN.fullmatch(word)) - bool(_DEGRADED.fullmatch(word)) for word in words)
        return marks - len(_SCALE.findall(names[entry].lower()))

    clean: Names = {}
    paired = 0
    for entries in _by_key(_without_marks(names)).values():
        marks = {entry: cleanness(entry) for entry in entries}
        if (best := max(marks.values())) > min(marks.values()):
            paired += len(entries)
        elif best <= 0:
            continue
        clean |= {entry: names[entry] for entry in entries if marks[entry] == best}
    if 2 * paired <= len(names):
        return names, names
    return _outside(names, clean), clean


def _words(name: str) -> tuple[str, ...]:
    """Its words and numbers, whatever their case, separators and leading zeros."""
    found = re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFC", name).lower())
    return tuple(word.lstrip("0") or "0" for word in found)


def _as_written(names: Names) -> Keys:
    return {entry: (name,) for entry, name in names.items()}


def _as_words(names: Names) -> Keys:
    return {entry: _words(name) for entry, name in names.items()}


def _without_scale(names: Names) -> Keys:
    """Unless every name has a scale, what looks like one is part of a name, such as box4."""
    if not all(_SCALE.search(name.lower()) for name in names.values()):
        return _as_words(names)
    return {entry: _words(_SCALE.sub(" ", name.lower())) for entry, name in names.items()}


def _without_marks(names: Names) -> Keys:
    return {
        entry: tuple(
            word
            for word in _words(_SCALE.sub(" ", name.lower()))
            if not (_CLEAN.fullmatch(word) or _DEGRADED.fullmatch(word))
        )
        for entry, name in names.items()
    }


def _without_shared_end(names: Names) -> Keys:
    backwards = _trimmed({entry: words[::-1] for entry, words in _as_words(names).items()})
    return {entry: words[::-1] for entry, words in backwards.items()}


def _without_shared_start_and_end(names: Names) -> Keys:
    return _trimmed(_without_shared_end(names))


def _trimmed(keys: Keys) -> Keys:
    """Without the first words that all have. A lone name has nothing to compare with, and stays whole."""
    first, last = min(keys.values()), max(keys.values())
    shared = next((index for index, (one, other) in enumerate(zip_longest(first, last)) if one != other), 0)
    return {entry: words[shared:] for entry, words in keys.items()}


# From the strictest to the loosest. The first of those that pair the most images is used.
_RULES: tuple[Callable[[Names], Keys], ...] = (
    _as_words,
    _without_scale,
    _without_marks,
    _without_shared_end,
    _without_shared_start_and_end,
)


def _by_key(keys: Keys) -> dict[tuple[str, ...], list[Entry]]:
    entries = defaultdict(list)
    for entry, key in keys.items():
        entries[key].append(entry)
    return entries


def _match(degraded: Keys, clean: Keys) -> Matches:
    inputs, targets = _by_key(degraded), _by_key(clean)
    return [(inputs[key], targets[key]) for key in sorted(inputs.keys() & targets.keys())]


def _score(matches: Matches) -> tuple[int, int]:
    """How many degraded images have a clean one, and how many pairs leave no choice."""
    return sum(len(inputs) for inputs, _ in matches), sum(len(one) == len(other) == 1 for one, other in matches)


def _one_pair(inputs: list[Entry], targets: list[Entry], scale: int) -> tuple[Entry, Entry]:
    """The clean and the degraded image. Of several degraded ones, as for ×2 and ×4, the size may fit just one."""
    if len(targets) > 1:
        raise UserError(f"{_both(targets)} could each be the clean image of one pair, with {inputs[0].name}. {_NARROW}")
    (clean,) = targets
    fitting = [each for each in inputs if (each.height, each.width) == (clean.height // scale, clean.width // scale)]
    if len(fitting) > 1:
        raise UserError(f"{_both(fitting)} could each make one pair with {clean.name}. {_NARROW}")
    if not fitting:
        raise UserError(
            f"{inputs[0].name} is {inputs[0].width}×{inputs[0].height} and {clean.name} is "
            f"{clean.width}×{clean.height}, which does not fit task.scale={scale}."
        )
    return clean, fitting[0]


def _both(entries: Iterable[Entry]) -> str:
    return " and ".join(sorted(entry.name for entry in entries)[:2])
