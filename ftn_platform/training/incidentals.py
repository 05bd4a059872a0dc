"""State that only some networks have: the random generators behind dropout, and running statistics."""

import torch
from torch import Tensor, nn

from ftn_platform.inference import Dial


def incidentals(model: nn.Module, device: torch.device) -> dict[str, Tensor]:
    state = {"random/cpu": torch.get_rng_state(), **_buffers(model)}
    return state | {"random/cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else state


def restore_incidentals(state: dict[str, Tensor], model: nn.Module, device: torch.device) -> None:
    """A checkpoint from another kind of device, or from the first release, lacks some of them."""
    if "random/cpu" in state:
        torch.set_rng_state(state["random/cpu"])
    if "random/cuda" in state and device.type == "cuda":
        torch.cuda.set_rng_state(state["random/cuda"], device)
    for name, buffer in _buffers(model).items():
        if name in state:
            buffer.copy_(state[name])


def _buffers(model: nn.Module) -> dict[str, Tensor]:
    """A dial's are frozen with its base."""
    return {} if isinstance(model, Dial) else {f"buffers/{name}": buffer for name, buffer in model.named_buffers()}
