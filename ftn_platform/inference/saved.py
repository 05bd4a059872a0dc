"""The saved model: a folder with a JSON description and safetensors weights. Nothing in it is code."""

import hashlib
from collections.abc import Mapping
from typing import Any

import safetensors.torch
from torch import Tensor
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import UserError

FORMAT = 1
DESCRIPTION = "model.json"


def write_weights(path: UPath, tensors: Mapping[str, Tensor]) -> str:
    """Returns the file's digest."""
    # safetensors refuses tensors that share memory or are channels-last.
    content = safetensors.torch.save({name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()})
    storage.write_atomically(path, content)
    return hashlib.sha256(content).hexdigest()


def read_weights(path: UPath, digest: str | None = None) -> dict[str, Tensor]:
    try:
        content = path.read_bytes()
        if digest in (None, hashlib.sha256(content).hexdigest()):
            return safetensors.torch.load(content)
    except (FileNotFoundError, safetensors.SafetensorError):
        pass
    raise UserError(f"{path} is missing or damaged. Restore it from a copy.")


def write_model(folder: UPath, description: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Replaces a model that is already there, but never files that another program wrote."""
    if (folder / DESCRIPTION).exists():
        storage.read_document(folder / DESCRIPTION, FORMAT)
    elif folder.is_file():
        raise UserError(f"{folder} is a file, and a model is saved as a folder. Choose another name.")
    # Named by content and removed only after the description moves on, so a crash leaves a whole model.
    pending = folder / ".pending.safetensors"
    digest = write_weights(pending, tensors)
    name = f"weights-{digest[:12]}.safetensors"
    pending.fs.mv(pending.path, (folder / name).path)
    storage.write_document(folder / DESCRIPTION, FORMAT, {**description, "weights": name, "sha256": digest})
    for earlier in folder.glob(f"weights-{'[0-9a-f]' * 12}.safetensors"):
        if earlier.name != name:
            earlier.unlink()


def read_model(folder: UPath) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not (folder / DESCRIPTION).is_file():
        raise UserError(
            f"{folder} is not a saved model: there is no {DESCRIPTION} in it. "
            "Give a model's folder, models:/NAME/VERSION or models:/NAME@ALIAS. "
            "A plain checkpoint gets its dial from `ftn train pretrained network.checkpoint=FILE`."
        )
    description = storage.read_document(folder / DESCRIPTION, FORMAT)
    return description, read_weights(folder / description["weights"], description["sha256"])
