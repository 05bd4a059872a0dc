"""The checkpoints of one training run. A file is whole or absent, and never overwritten."""

import hashlib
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
        content = state | {"format": torch.tensor(FORMAT), "step": torch.tensor(step)}
        write_weights(path, content | {"checksum": _checksum(content)})
        older = [earlier for earlier in self._newest_first() if earlier.name <= path.name][_KEPT:]
        for old in [*older, *self.folder.glob(".*.partial")]:  # A killed process leaves its partial file.
            old.unlink(missing_ok=True)
        return path

    def latest(self) -> tuple[int, dict[str, Tensor]] | None:
        """The step and state of the newest checkpoint that is whole."""
        for path in self._newest_first():
            if state := _read(path):
                storage.check_format(path, int(state.pop("format")), FORMAT)
                return int(state.pop("step")), state
            log.warning("%s is damaged, so training goes on from before it.", path)
        return None

    def _newest_first(self) -> list[UPath]:
        return sorted(self.folder.glob("step-*.safetensors"), key=lambda path: path.name, reverse=True)


def _read(path: UPath) -> dict[str, Tensor] | None:
    try:
        state = read_weights(path)
    except UserError:
        return None
    stored = state.pop("checksum", None)  # The first release wrote none.
    return state if stored is None or stored.tolist() == _checksum(state).tolist() else None


def _checksum(state: dict[str, Tensor]) -> Tensor:
    """SHA-256 of every name, type, shape and value. Later formats must keep this rule, as it is checked first."""
    digest = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)
