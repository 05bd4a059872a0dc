"""A folded dial as a plain checkpoint."""

import io

import safetensors.torch
import torch

from ftn_platform.errors import UserError
from ftn_platform.exporting.check import difference
from ftn_platform.inference import Dial
from ftn_platform.networks import architecture_of, clone, probe_input, read_state


@torch.no_grad()
def as_checkpoint(dial: Dial, alpha: float, suffix: str) -> tuple[bytes, float]:
    """The file's content, and how far a network loaded from it is from the model."""
    if not dial.folds:
        raise UserError(f"{dial.method.label} adds layers, so the base's architecture cannot hold it. Export .onnx.")
    folded = dial.fold(alpha)
    folded(probe_input(dial, 1, dial.traits.colours, 64, 64))  # Brings weights that are derived at run time up to date.
    state = {name: tensor.contiguous().clone() for name, tensor in folded.state_dict().items()}
    if suffix == ".safetensors":
        content = safetensors.torch.save(state)
    else:
        torch.save(state, file := io.BytesIO())
        content = file.getvalue()

    state, architecture = read_state(content), architecture_of(dial.network)
    loaded = architecture.build_for(state).eval() if architecture else clone(dial.network)
    loaded.load_state_dict(state)
    return content, difference(dial, lambda x, alpha: loaded(x.clone()), [alpha])
