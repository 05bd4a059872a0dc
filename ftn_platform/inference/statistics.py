"""Instance normalisation of a tile with the whole image's statistics."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import instance_norm
from torch.overrides import TorchFunctionMode


@dataclass(frozen=True)
class Moments:
    """Of each image's each channel, in the shape (B, C, 1, 1)."""

    count: int
    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, features: Tensor) -> Self:
        mean = features.mean(dim=(2, 3), keepdim=True)
        return cls(features[0, 0].numel(), mean, (features - mean).square_().mean(dim=(2, 3), keepdim=True))

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        count = sum(part.count for part in parts)
        mean = torch.stack([part.mean * (part.count / count) for part in parts]).sum(0)
        spreads = [(part.variance + (part.mean - mean) ** 2) * (part.count / count) for part in parts]
        return cls(count, mean, torch.stack(spreads).sum(0))


class _Reached(Exception):
    """Carries the input of the first normalisation whose statistics are not known yet."""


class SharedStatistics(TorchFunctionMode):
    """For one run of a network, gives its instance normalisations the `known` moments, in the order of the calls.

    Going by calls and not by modules also covers the copies of layers that methods and α-maps run.
    """

    def __init__(self, known: Iterable[Moments]) -> None:
        self._remaining = iter(known)

    def next_input(self, run: Callable[[], Tensor]) -> Tensor | None:
        """Runs only as far as the first normalisation with unknown moments. None if there is none."""
        try:
            with self:
                run()
        except _Reached as reached:
            return reached.args[0]
        return None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not instance_norm:
            return func(*args, **(kwargs or {}))
        if (moments := next(self._remaining, None)) is None:
            raise _Reached(args[0])
        gain = kwargs["weight"][:, None, None] * (moments.variance + kwargs["eps"]).rsqrt()
        return torch.addcmul(kwargs["bias"][:, None, None] - gain * moments.mean, args[0], gain)
