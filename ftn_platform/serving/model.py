"""The model that a server runs, and its replacement when a registry alias moves."""

import logging
import math
import threading
from concurrent.futures import Executor
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from ftn_platform import storage
from ftn_platform.images import Picture
from ftn_platform.inference import Dial, Processor, load_folder, to_best_device
from ftn_platform.inference.saved_model import DESCRIPTION
from ftn_platform.networks.network import MAX_RECEPTIVE_RADIUS

_KEPT_FOLDS = 4
_BACKOFF_FACTOR = 5

log = logging.getLogger(__name__)


class Model:
    """One loaded version. Requests do not change it, since each α gets a processor of its own."""

    def __init__(self, dial: Dial, name: str, version: str) -> None:
        self.dial = to_best_device(dial)
        self.name, self.version = name, version
        self._at = lru_cache(_KEPT_FOLDS)(partial(Processor, self.dial))

    @classmethod
    def load(cls, address: str) -> Self:
        """Loads a saved folder or a registry address. A folder's version is a fingerprint of its content."""
        if not address.startswith("models:"):
            folder = storage.locate(address)
            return cls(load_folder(folder), folder.name, storage.fingerprint((folder / DESCRIPTION).read_text()))
        from ftn_platform.tracking import download_model, find_version

        version = find_version(address)
        with download_model(version.address) as downloaded:
            return cls(load_folder(downloaded), version.name, str(version.number))

    def apply(self, picture: Picture, alpha: float) -> Picture:
        return self._at(alpha)(picture)

    def apply_map(self, picture: Picture, alpha_map: Picture, ends: tuple[float, float]) -> Picture:
        return Processor(self.dial, alpha_map, ends=ends)(picture)

    def estimate(self, picture: Picture, file: bytes) -> dict[str, Any]:
        """The level of `picture`, which was read from `file`, and the α that `level=auto` gives it."""
        level = self.dial.estimate_level(picture, file)
        nearest = self.dial.level_table.clamp(level)
        return {"level": level, "alpha": self.dial.alpha_for(nearest), "in_range": level == nearest}

    def warm(self) -> None:
        """Makes the first, slow calls, and raises if the model cannot run or its output is not finite."""
        noise = Picture(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
        for alpha in (0.0, 0.5, 1.0):
            self.apply(noise, alpha)

    def describe(self) -> dict[str, Any]:
        dial, traits = self.dial, self.dial.traits
        return {
            "name": self.name,
            "version": self.version,
            "task": dial.task and dial.task.name,
            "method": dial.method.label,
            "scale": traits.scale,
            "alpha_range": dial.alpha_range,
            "off_alpha": dial.off_alpha,
            "level_table": dial.calibration and dial.level_table.model_dump(include={"levels", "alphas"}),
            "estimates": dial.estimates,
            "cropping": {
                "margin": traits.reach or MAX_RECEPTIVE_RADIUS,
                "multiple": math.lcm(traits.multiple, traits.padding),
                "exact": traits.reach is not None and traits.local and not traits.pools,
            },
            "calibration": dial.calibration and dial.calibration.model_dump(include={"levels", "alphas"}),
        }


class ModelWatcher:
    """Keeps `current` at the version that an alias names. After the first load, a failure leaves it unchanged."""

    def __init__(self, address: str, worker: Executor) -> None:
        """Models are warmed by the `worker` that will run them, as kernels are cached for each thread."""
        self.alias = address if address.startswith("models:") and "@" in address else None
        self.problem: str | None = None
        """Why the last refresh failed, if it did."""
        self._worker = worker
        self.current = self._prepare(address)

    def poll(self, seconds: float, stop: threading.Event) -> None:
        while self.alias and not stop.wait(seconds * (_BACKOFF_FACTOR if self.problem else 1)):
            self.refresh(self.alias)

    def refresh(self, alias: str) -> None:
        from ftn_platform.tracking import find_version

        try:
            version = find_version(alias)
            if str(version.number) != self.current.version:
                self.current = self._prepare(version.address)
                log.info("Now serving %s.", version.address)
            self.problem = None
        except Exception as error:  # Whatever is wrong with the registry or the new version, the old one works.
            if self.problem is None:
                log.warning("Cannot follow %s, so version %s stays. %s", alias, self.current.version, error)
            self.problem = str(error) or repr(error)

    def _prepare(self, address: str) -> Model:
        model = Model.load(address)
        self._worker.submit(model.warm).result()
        return model
