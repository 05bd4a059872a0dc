"""Replacing the statistics that a network takes over a whole image, in global pooling and in normalisation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


@dataclass(frozen=True)
class Moments:
    """The mean and variance of each channel of each image, in the shape (B, C, 1, 1)."""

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


class ReplacedStatistics(TorchFunctionMode):
    """A context in which global average pooling and instance and group normalisation get moments from `provide`.

    `provide` gets the features and the torch function, and returns None to leave that call as it is. Intercepting
    functions, not modules, also covers a plain `x.mean((2, 3))`, and the copies of layers that methods and α-maps run.
    """

    def __init__(self, provide: Callable[[Tensor, Callable[..., Tensor]], Moments | None]) -> None:
        self._provide = provide

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _REPLACEMENTS and args and args[0].ndim == 4:
            output = _REPLACEMENTS[func](lambda: self._provide(args[0], func), *args, **kwargs)
            if output is not None:
                return output
        return func(*args, **kwargs)


# Each has the arguments of the function that it replaces, and returns None for a call that is not over the image.
_Given = Callable[[], Moments | None]


def _mean(given: _Given, x: Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor | None:
    if not (isinstance(dim, Sequence) and {side % 4 for side in dim} == {2, 3} and (moments := given())):
        return None
    return (moments.mean if keepdim else moments.mean.flatten(1)).clone()


def _average_pool(given: _Given, x: Tensor, output_size: Any) -> Tensor | None:
    return _mean(given, x, (2, 3), True) if output_size in (1, (1, 1), [1, 1]) else None


def _instance_norm(given: _Given, x: Tensor, *, use_input_stats: bool, **options: Any) -> Tensor | None:
    return _group_norm(given, x, x.shape[1], **options) if use_input_stats else None


def _group_norm(
    given: _Given, x: Tensor, groups: int, *, weight: Tensor | None, bias: Tensor | None, eps: float, **_: Any
) -> Tensor | None:
    if not (moments := given()):
        return None

    def over_group(values: Tensor) -> Tensor:
        return values.unflatten(1, (groups, -1)).mean(2).repeat_interleave(x.shape[1] // groups, dim=1)

    mean = over_group(moments.mean)
    gain = (over_group(moments.variance + (moments.mean - mean) ** 2) + eps).rsqrt()
    gain = gain if weight is None else gain * weight[:, None, None]
    return torch.addcmul((0 if bias is None else bias[:, None, None]) - gain * mean, x, gain)


_REPLACEMENTS: dict[Any, Callable[..., Tensor | None]] = {
    torch.mean: _mean,
    Tensor.mean: _mean,
    torch.ops.aten.mean.dim: _mean,
    torch.ops.aten.adaptive_avg_pool2d.default: _average_pool,
    functional.adaptive_avg_pool2d: _average_pool,
    functional.instance_norm: _instance_norm,
    functional.group_norm: _group_norm,
}
