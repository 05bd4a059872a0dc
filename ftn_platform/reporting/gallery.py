"""The samples that a report's viewer shows: lossless, each with its caption, and of a bounded size in all."""

import base64
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ftn_platform.evaluation import evenly_spaced
from ftn_platform.images import Picture, encode
from ftn_platform.metrics.distortion import psnr
from ftn_platform.reporting.tables import Result, Samples
from ftn_platform.reporting.units import quantity

MAX_BYTES = 20_000_000
"""No further image is added once the pictures take this much of the page."""


def gallery(results: Sequence[Result], samples: Sequence[Samples]) -> dict[str, Any]:
    """The viewer's data. `samples` belong to the first of the ranked `results`.

    Each dial gets its calibrated outputs before any gets the rest of its path, so that as many as possible are shown.
    """
    content = _Gallery()
    for whole_path, (rank, own) in itertools.product((False, True), enumerate(samples)):
        for image in _images(own):
            if content.size < MAX_BYTES:
                content.add(rank, results[rank], image, whole_path)
    return content.as_json()


class _Gallery:
    def __init__(self) -> None:
        self.size = 0
        self._pictures: dict[str, str] = {}
        self._variants: dict[int, str] = {}
        self._images: dict[str, dict[str, Any]] = {}

    def add(self, rank: int, result: Result, samples: Samples, whole_path: bool) -> None:
        """Adds one dial's outputs for one image."""
        clean, rows = samples["clean"], result["validation"]["levels"]
        self._variants[rank] = result["variant"]
        original, (height, width) = self._store(clean), clean.shape[1:]
        image = self._images.setdefault(original, {"picture": original, "width": width, "height": height, "levels": {}})
        for index, level in enumerate(samples["levels"].tolist()):
            degraded, name = samples[f"input/{index}"], f"{level:g}"
            entry = {"level": name, "input": self._sample(degraded, clean), "dials": {}}
            dials = image["levels"].setdefault(name, entry)["dials"]

            calibrated = _calibrated_alpha(rows, level)
            outputs = dict(zip(evenly_spaced(len(steps := samples[f"outputs/{index}"])), steps, strict=True))
            if f"calibrated/{index}" in samples:  # Release 0.1.0 did not store it.
                outputs[calibrated] = samples[f"calibrated/{index}"]
            alphas = sorted(outputs) if whole_path else [min(outputs, key=lambda alpha: abs(alpha - calibrated))]
            shown = [
                {"alpha": alpha, **self._sample(outputs[alpha], clean, *_validation_score(result, name, alpha))}
                for alpha in alphas
            ]
            dials[rank] = {"calibrated": calibrated, "outputs": shown}

    def as_json(self) -> dict[str, Any]:
        images = [image | {"levels": list(image["levels"].values())} for image in self._images.values()]
        return {"pictures": self._pictures, "variants": list(self._variants.values()), "images": images}

    def _sample(self, image: Tensor, clean: Tensor, *scores: str) -> dict[str, Any]:
        if image.shape == clean.shape:  # An upscaler's input is smaller.
            scores = (f"This crop: PSNR {psnr(image[None] / 255, clean[None] / 255).item():.2f} dB", *scores)
        return {"picture": self._store(image), "scores": scores}

    def _store(self, image: Tensor) -> str:
        """Each distinct picture is stored once: dials share their inputs, and their output at α = 0."""
        pixels = image.permute(1, 2, 0).contiguous().numpy()
        key = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:12]
        if key not in self._pictures:
            self._pictures[key] = data_url("webp", encode(Picture(pixels), ".webp"))
            self.size += len(self._pictures[key])
        return key


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _images(samples: Samples) -> Iterator[Samples]:
    """The samples of each image, under the names that the first one's have."""
    for prefix in sorted(name.removesuffix("clean") for name in samples if name.endswith("clean")):
        yield {name.removeprefix(prefix): value for name, value in samples.items() if name.startswith(prefix)}


def _calibrated_alpha(rows: Sequence[Result], level: float) -> float:
    levels, alphas = zip(*sorted((row["level"], row["alpha"]) for row in rows), strict=True)
    return round(float(np.interp(level, levels, alphas)), 3)


def _validation_score(result: Result, level: str, alpha: float) -> list[str]:
    """The score on all validation images at this level and α, if it was measured there."""
    rows = [row for row in result["validation"]["levels"] if f"{row['level']:g}" == level]
    points = [point for row in rows for point in (row, *row["curve"]) if round(point["alpha"], 3) == alpha]
    return [f"Validation: {quantity('score', result).amount(point['score'])}" for point in points[:1]]
