"""The checkpoints of one training run. A file is whole or absent, and never overwritten."""

import logging
from dataclasses import dataclass

import torch
from torch import Tensor
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import UserError
from ftn_platform.inference import read_weights, write_weights

FORMAT = 1
_KEPT = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoints:
    folder: UPath

    def save(self, step: int, state: dict[str, Tensor]) -> UPath:
        """Stores the state after `step` steps, and drops all but the newest few."""
        path = self.folder / f"step-{step:09d}.safetensors"
        write_weights(path, state | {"format": torch.tensor(FORMAT), "step": torch.tensor(step)})
        for old in [earlier for earlier in self._newest_first() if earlier.name <= path.name][_KEPT:]:
            old.unlink()
        return path

    def latest(self) -> tuple[int, dict[str, Tensor]] | None:
        """The step and state of the newest checkpoint that can be read."""
        for path in self._newest_first():
            try:
                state = read_weights(path)
            except UserError:
                log.warning("%s is damaged, so training goes on from before it.", path)
                continue
            storage.check_format(path, int(state.pop("format")), FORMAT)
            return int(state.pop("step")), state
        return None

    def _newest_first(self) -> list[UPath]:
        return sorted(self.folder.glob("step-*.safetensors"), key=lambda path: path.name, reverse=True)
