"""What a finished job leaves in storage. `result.json` comes last, and holds the checksums of the other files."""

import logging
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from ftn_platform import storage
from ftn_platform.errors import DamagedError
from ftn_platform.inference import read_weights
from ftn_platform.inference.saved_model import read_model
from ftn_platform.training import Checkpoints
from ftn_platform.workflow.plan import Job

FORMAT = 1
NETWORK, SAMPLES = "network.safetensors", "samples.safetensors"

log = logging.getLogger(__name__)


def write_result(job: Job, result: dict[str, Any], files: dict[str, str]) -> None:
    """Marks the job as done. `files` has the SHA-256 of each of its other files, apart from a model's own."""
    model = job.folder / "model" / "model.json"
    description = storage.retrying(model, model.read_text) if has_model(job, result) else None
    checksums = {"files": files, "result": storage.fingerprint([result, description])}
    storage.write_document(job.folder / "result.json", FORMAT, result | {"checksums": checksums})


def read_result(job: Job) -> dict[str, Any]:
    return _read(job)[0]


def read_tensors(job: Job, name: str) -> dict[str, Tensor]:
    """`NETWORK` of a base, or `SAMPLES` of an adaptation."""
    return read_weights(job.folder / name, _read(job)[1].get("files", {}).get(name))


def has_model(job: Job, result: dict[str, Any]) -> bool:
    return job.base is not None and "stopped_at" not in result


def is_done(job: Job) -> bool:
    """Whether the job has a result whose files are all whole. Running it again rebuilds them from its checkpoint."""
    path = job.folder / "result.json"
    if not storage.retrying(path, path.exists):
        return False
    with suppress(DamagedError):
        if _is_whole(job):
            return True
    log.warning("%s: its files in %s are damaged, so they are made again.", job.name, job.folder)
    return False


def _is_whole(job: Job) -> bool:
    result, checksums = _read(job)
    description = None
    if has_model(job, result):
        read_model(job.folder / "model")
        read_tensors(job, SAMPLES)
        description = (job.folder / "model" / "model.json").read_text()
    elif not job.base:
        weights = read_tensors(job, NETWORK)
        if not checksums:
            return _matches_checkpoint(job, weights)
    return not checksums or checksums.get("result") == storage.fingerprint([result, description])


def _matches_checkpoint(job: Job, weights: dict[str, Tensor]) -> bool:
    """Release 0.1.0 stored a base with no checksum, but its last checkpoint has one and holds the same weights."""
    step, state = Checkpoints(job.checkpoints).latest() or (0, {})
    return step != job.steps or all(
        torch.equal(tensor, state.get(f"average/model.{name}", tensor)) for name, tensor in weights.items()
    )


def _read(job: Job) -> tuple[dict[str, Any], dict[str, Any]]:
    result = storage.read_document(job.folder / "result.json", FORMAT)
    return result, result.pop("checksums", {})
