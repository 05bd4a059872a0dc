"""Measuring the traits of a user's or a pretrained network, by running it on small images."""

import copy
import io
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ftn_platform.errors import UserError
from ftn_platform.networks.network import MAX_RECEPTIVE_RADIUS, Architecture, Network, Traits
from ftn_platform.networks.pooling import Moments, ReplacedStatistics

TILE_ALIGNMENT = 16
"""Tiles start at multiples of this, which suits the strides and attention windows of most networks."""

_SIDE = 64

M = TypeVar("M", bound=nn.Module)


def architecture_of(network: nn.Module) -> Architecture | None:
    """The options that rebuild `network`. None for a user's own module, or a subclassed or edited built-in one."""
    if not isinstance(network, Network):
        return None
    rebuilt = network.architecture.build_for(network.state_dict())
    same = type(network) is type(rebuilt) and repr(network) == repr(rebuilt)
    return network.architecture if same else None


def is_built_in(network: nn.Module) -> bool:
    """Whether this package defines the network, so that its gradient flow needs no check."""
    return type(network).__module__.startswith("ftn_platform.") and hasattr(network, "stages")


def clone(network: M) -> M:
    """A deep copy that also works for layers with non-leaf tensors, as under `weight_norm`."""
    derived = {
        id(value): value.detach().clone()
        for layer in network.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(network, derived)


def preserve_rng(network: nn.Module) -> AbstractContextManager[None]:
    """Restores, on leaving, the random generators of the CPU and of the GPUs that `network` is on."""
    return torch.random.fork_rng({weight.device for weight in network.parameters() if weight.is_cuda})


@contextmanager
def quiet_tracing() -> Iterator[None]:
    """torch's exporters report each pass, and print whole graphs when one fails."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def probe_input(network: nn.Module, *shape: int) -> Tensor:
    """A fixed random input, on the device and in the dtype of `network`."""
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(next(network.parameters()))


def input_channels(network: nn.Module) -> int:
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    guesses = (1, 3) if first is not None and first.in_channels == 1 else (3, 1)
    return next((channels for channels in guesses if isinstance(_output_shape(network, channels), tuple)), guesses[0])


def traits(network: nn.Module) -> Traits:
    if isinstance(network, Network) and architecture_of(network):
        return network.traits
    channels = input_channels(network)
    shape = _output_shape(network, channels)
    scales = [scale for scale in range(1, 17) if shape == (2, channels, scale * _SIDE, scale * _SIDE)]
    if not scales:
        raise UserError(
            f"A network must turn a batch of images into images of the same or a whole multiple of their size. "
            f"For the shape {(2, channels, _SIDE, _SIDE)}, this one gives {shape}."
        )
    fits = (
        step
        for step in (1, 2, 4, 8, 16, 32)
        if _output_shape(network, channels, _SIDE + step) == (2, channels, *[scales[0] * (_SIDE + step)] * 2)
    )
    return Traits(
        colours=channels, scale=scales[0], padding=next(fits, _SIDE), layout=fastest_layout(network, channels)
    )


def fastest_layout(network: nn.Module, channels: int) -> torch.memory_format:
    works = isinstance(_output_shape(network, channels, _SIDE, torch.channels_last), tuple)
    return torch.channels_last if works else torch.contiguous_format


@torch.no_grad()
def with_tiling(network: nn.Module, known: Traits) -> Traits:
    """`known`, with what tiling needs: `reach`, `pools`, `local` and `activations`.

    A strip is run as it is, with its first columns changed, and with them cut off. The last two runs reuse the
    statistics of the first, as tiles will, so that pooling does not hide the other layers' receptive field.
    """
    unit, scale = known.multiple, known.scale
    probe = clone(network).to(memory_format=torch.contiguous_format)
    x = probe_input(network, 1, known.colours, 16, unit + math.ceil((MAX_RECEPTIVE_RADIUS + 16) / unit) * unit)
    statistics: list[Moments] = []

    def with_statistics_of_x(strip: Tensor) -> Tensor:
        remaining = iter(statistics)

        def provide(features: Tensor, _: object) -> Moments | None:
            moments = next(remaining, None)
            return moments if moments and moments.mean.shape[:2] == features.shape[:2] else None

        with ReplacedStatistics(provide):
            return probe(strip)

    def record(features: Tensor, _: object) -> Moments:
        statistics.append(Moments.of(features))
        return statistics[-1]

    with preserve_rng(network):
        with ReplacedStatistics(record):
            output = probe(x)[..., unit * scale :]
        changed = with_statistics_of_x(torch.cat([1 - x[..., :unit], x[..., unit:]], dim=3))[..., unit * scale :]
        furthest = int((output != changed).any(dim=(0, 1, 2)).cumsum(0).argmax()) // scale + 1
        radius = furthest * 5 // 4 + 2  # With a margin, since the faintest effects are lost in rounding.
        local = radius <= MAX_RECEPTIVE_RADIUS
        if local:  # Unless its grid of windows or samples depends on the size of the image.
            error = (with_statistics_of_x(x[..., unit:]) - output)[..., radius * scale :]
            local = bool(error.abs().max() <= 1e-4 * output.abs().max())
        if local and not statistics:
            return replace(known, reach=radius)
        square = probe_input(network, 1, known.colours, _SIDE, _SIDE)
        with _LargestTensor() as largest:
            probe(square)
    radius = radius if local else MAX_RECEPTIVE_RADIUS
    return replace(known, reach=radius, pools=bool(statistics), local=local, activations=largest.values // _SIDE**2)


class _LargestTensor(TorchFunctionMode):
    """Records the size of the largest tensor that is computed inside."""

    values = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self.values = max(self.values, result.numel())
        return result


@torch.no_grad()
def _output_shape(
    network: nn.Module, channels: int, side: int = _SIDE, layout: torch.memory_format = torch.contiguous_format
) -> tuple[int, ...] | str:
    """The shape of the output for two square images, or the error."""
    try:
        probe = clone(network).to(memory_format=layout)
        with preserve_rng(probe):
            return tuple(probe(probe_input(probe, 2, channels, side, side).to(memory_format=layout)).shape)
    except Exception as error:  # A user's network can raise any exception.
        return repr(error)
