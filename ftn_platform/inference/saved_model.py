"""The saved model: a folder with a JSON description and safetensors weights. Nothing in it is code."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import DamagedError, UserError

FORMAT = 2
DESCRIPTION = "model.json"
_WEIGHTS = f"weights-{'[0-9a-f]' * 12}.safetensors"
_KEYS = {"format", "network", "method", "task", "calibration", "weights", "sha256"}


def write_weights(path: UPath, tensors: Mapping[str, Tensor]) -> str:
    """Writes a safetensors file, and returns its SHA-256."""
    # safetensors refuses tensors that share memory or are channels-last.
    content = safetensors.torch.save({name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()})
    storage.write_atomically(path, content)
    return hashlib.sha256(content).hexdigest()


def read_weights(path: UPath, digest: str | None = None) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(_read_checked(path, digest))
    except safetensors.SafetensorError:
        raise _damaged(path) from None


def write_model(folder: UPath, description: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Saves a model. It replaces an existing one, even if damaged, but never another program's files."""
    if (folder / DESCRIPTION).exists():
        try:
            read_description(folder)
        except DamagedError:
            if not any(folder.glob(_WEIGHTS)):
                raise UserError(
                    f"{folder / DESCRIPTION} is damaged, or ftn did not write it. Remove it, or choose another folder."
                ) from None
    elif folder.is_file():
        raise UserError(f"{folder} is a file, and a model is saved as a folder. Choose another name.")
    # The new weights get a new name, and the old ones are removed last, so a crash always leaves a loadable model.
    pending = folder / ".pending.safetensors"
    digest = write_weights(pending, tensors)
    name = f"weights-{digest[:12]}.safetensors"
    pending.fs.mv(pending.path, (folder / name).path)
    storage.write_document(folder / DESCRIPTION, FORMAT, {**description, "weights": name, "sha256": digest})
    for earlier in folder.glob(_WEIGHTS):
        if earlier.name != name:
            earlier.unlink()


def read_description(folder: UPath) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not path.is_file():
        raise DamagedError(
            f"{folder} is not a saved model: there is no {DESCRIPTION} in it. "
            "Give a model's folder, models:/NAME/VERSION or models:/NAME@ALIAS. "
            "If `ftn train` or `ftn sweep` saved one there, the same command again restores it. "
            "A plain checkpoint gets its dial from `ftn train pretrained network.checkpoint=FILE`."
        )
    try:
        description = json.loads(storage.retrying(path, path.read_bytes))
    except (json.JSONDecodeError, UnicodeDecodeError):
        raise _damaged(path) from None
    if isinstance(description, dict) and "format" in description:
        storage.check_format(path, description["format"], FORMAT)
        # The weights' name must not lead out of the folder.
        named = re.fullmatch(r"[\w.-]+\.safetensors", str(description.get("weights")))
        if named and description.keys() >= _KEYS and description["sha256"]:
            return description
    raise _damaged(path)


def read_model(folder: UPath) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The description and the weights. Raises `DamagedError` unless both are intact."""
    description = read_description(folder)
    return description, read_weights(folder / description["weights"], description["sha256"])


def copy_model(folder: UPath, target: Path) -> dict[str, Any]:
    """Copies a saved model into a new local folder, and returns its description. Refuses a damaged one."""
    description = read_description(folder)
    weights = _read_checked(folder / description["weights"], description["sha256"])
    target.mkdir()
    (target / description["weights"]).write_bytes(weights)
    (target / DESCRIPTION).write_text(json.dumps(description, indent=1))
    return description


def _read_checked(path: UPath, digest: str | None) -> bytes:
    with suppress(FileNotFoundError):
        content = path.read_bytes()
        if digest in (None, hashlib.sha256(content).hexdigest()):
            return content
    raise _damaged(path)


def _damaged(path: UPath) -> DamagedError:
    return DamagedError(f"{path} is missing or damaged. Restore it from a copy, or run the command that made it again.")
