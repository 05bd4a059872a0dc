"""Checkpoints: their files, the RNG and buffer state in them, and the thread that writes them."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import UserError
from ftn_platform.inference import Dial, read_weights, write_weights

FORMAT = 1
_KEPT = 2
# A write that takes longer has stalled, and is no longer waited for.
_STALL_SECONDS = 20

log = logging.getLogger(__name__)
_request = threading.Event()


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints of one training run. A file is whole or absent, and never overwritten."""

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
    stored = state.pop("checksum", None)
    return state if stored is not None and stored.tolist() == _checksum(state).tolist() else None


def _checksum(state: dict[str, Tensor]) -> Tensor:
    """SHA-256 of every name, type, shape and value. Later formats must keep this rule, as it is checked first."""
    digest = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)


def rng_and_buffers(model: nn.Module, device: torch.device) -> dict[str, Tensor]:
    """State that only some networks depend on: the generators behind dropout, and running statistics."""
    state = {"random/cpu": torch.get_rng_state(), **_buffers(model)}
    return state | {"random/cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else state


def restore_rng_and_buffers(state: dict[str, Tensor], model: nn.Module, device: torch.device) -> None:
    torch.set_rng_state(state["random/cpu"])
    if "random/cuda" in state and device.type == "cuda":  # A run may go on with another kind of device.
        torch.cuda.set_rng_state(state["random/cuda"], device)
    for name, buffer in _buffers(model).items():
        buffer.copy_(state[name])


def _buffers(model: nn.Module) -> dict[str, Tensor]:
    """A dial's are frozen with its base."""
    return {} if isinstance(model, Dial) else {f"buffers/{name}": buffer for name, buffer in model.named_buffers()}


def request_checkpoint() -> None:
    """Makes the training in this process store its next step. Any thread may call it."""
    _request.set()


class CheckpointWriter:
    """Writes checkpoints in the background, so that training goes on while storage is away.

    It writes nothing without `checkpoints`, or when `snapshot` gives None. `stored` is called with each finished
    checkpoint and its step, in the thread that trains. A write's error is raised there too, after the current step.
    """

    def __init__(
        self,
        checkpoints: Checkpoints | None,
        seconds: float,
        snapshot: Callable[[], dict[str, Tensor] | None],
        stored: Callable[[UPath, int], None],
    ) -> None:
        self._checkpoints, self._seconds, self._snapshot, self._stored = checkpoints, seconds, snapshot, stored
        self._writing: Future[tuple[UPath, int]] | None = None
        self._started = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._wait_unless_stalled()
        if self._writing and self._writing.done() and (error := self._writing.exception()):
            log.error("The last checkpoint was not written: %s", error)  # Another exception is on its way up.

    def save_if_due(self, step: int) -> None:
        due = _request.is_set() or time.monotonic() - self._started >= self._seconds
        if due:
            self._wait_unless_stalled()
        if self._writing and self._writing.done():
            self._collect()
        if due and not self._writing:
            self._start(step)

    def save_now(self, step: int) -> None:
        """Returns once the checkpoint is stored."""
        self._collect()
        self._start(step)
        self._collect()

    def _wait_unless_stalled(self) -> None:
        if self._writing:
            wait([self._writing], max(self._started + _STALL_SECONDS - time.monotonic(), 0))

    def _collect(self) -> None:
        if self._writing:
            writing, self._writing = self._writing, None
            self._stored(*writing.result())

    def _start(self, step: int) -> None:
        _request.clear()
        self._started = time.monotonic()
        if not (checkpoints := self._checkpoints) or not (live := self._snapshot()):
            return
        state = {name: tensor.detach().to("cpu", copy=True) for name, tensor in live.items()}
        writing = self._writing = Future()

        def write() -> None:
            try:
                writing.set_result((checkpoints.save(step, state), step))
            except Exception as error:
                writing.set_exception(error)

        # An executor's thread would keep an interrupted process alive for as long as the outage lasts.
        threading.Thread(target=write, daemon=True).start()
