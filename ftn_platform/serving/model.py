"""One version of a model, ready to answer."""

from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from ftn_platform import storage
from ftn_platform.images import Picture
from ftn_platform.inference import Dial, Processor, load_folder, ready
from ftn_platform.inference.saved import DESCRIPTION

_KEPT_FOLDS = 4


class Model:
    """Nothing in it changes with a request: each α gets a processor of its own."""

    def __init__(self, dial: Dial, name: str, version: str) -> None:
        self.dial = ready(dial)
        self.name, self.version = name, version
        self._at = lru_cache(_KEPT_FOLDS)(partial(Processor, self.dial))

    @classmethod
    def load(cls, address: str) -> Self:
        """A folder has no number, so its version is a fingerprint of its weights and calibration."""
        if not address.startswith("models:"):
            folder = storage.locate(address)
            return cls(load_folder(folder), folder.name, storage.fingerprint((folder / DESCRIPTION).read_text()))
        from ftn_platform.tracking import download_model, find_version

        version = find_version(address)
        with download_model(version.address) as downloaded:
            return cls(load_folder(downloaded), version.name, str(version.number))

    def apply(self, picture: Picture, alpha: float | Picture) -> Picture:
        return (Processor(self.dial, alpha) if isinstance(alpha, Picture) else self._at(alpha))(picture)

    def warm(self) -> None:
        """Pays for the first calls, and raises if the model cannot run or its output is not finite."""
        noise = Picture(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
        for alpha in (0.0, 0.5, 1.0):
            self.apply(noise, alpha)

    def describe(self) -> dict[str, Any]:
        dial = self.dial
        return {
            "name": self.name,
            "version": self.version,
            "task": dial.task and dial.task.name,
            "method": dial.method.label,
            "scale": dial.traits.scale,
            "calibration": dial.calibration and dial.calibration.model_dump(),
        }
