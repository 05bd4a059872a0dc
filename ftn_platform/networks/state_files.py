"""Checkpoint files: a state dict as safetensors or `.pth`, with ftn's own metadata where other programs ignore it."""

import io
import json
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor
from upath import UPath

from ftn_platform import storage
from ftn_platform.config import Settings, validate

FORMAT = 1
METADATA_KEY = "ftn"


class ExportMetadata(Settings):
    """What an exported file says about its model. It holds no paths, since exports are passed on."""

    network: dict[str, Any] | None = None
    """The options that rebuild the network, unless spandrel does."""
    task: str | None = None
    levels: tuple[float, float] | None = None
    """The dial's levels at α = 0 and at α = 1."""
    calibration: dict[str, list[float]] | None = None
    """`levels` and `alphas`, between which α is linear in the level."""
    alpha: float | None = None
    """The α that the file is fixed at."""
    level: float | None = None
    """The level that this α serves."""

    def as_text(self) -> str:
        return json.dumps({"format": FORMAT, **self.model_dump(mode="json", exclude_none=True)})

    @classmethod
    def parse(cls, text: str | None, file: str) -> Self:
        """Empty for a file that ftn did not export."""
        return validate(cls, storage.parse_document(UPath(file), FORMAT, text.encode()) if text else {}, file)


def encode_state(state: Mapping[str, Tensor], metadata: ExportMetadata, suffix: str) -> bytes:
    tensors = OrderedDict((name, tensor.contiguous().clone()) for name, tensor in state.items())
    if suffix == ".safetensors":
        return safetensors.torch.save(tensors, {METADATA_KEY: metadata.as_text()})
    # An attribute, as torch's own `_metadata` is, so that the keys stay those of the network.
    setattr(tensors, METADATA_KEY, metadata.as_text())
    torch.save(tensors, file := io.BytesIO())
    return file.getvalue()


def decode_state(content: bytes) -> tuple[dict[str, Tensor], str | None]:
    """What a safetensors or PyTorch file holds, if that is only tensors and plain data, and its metadata's text."""
    if content[8:9] == b"{":
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return safetensors.torch.load(content), header.get("__metadata__", {}).get(METADATA_KEY)
    state = torch.load(io.BytesIO(content), "cpu", weights_only=True)
    return dict(state), str(getattr(state, METADATA_KEY, ""))
